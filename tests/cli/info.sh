#!/usr/bin/env bash
# ferry info
# shellcheck source=harness.sh
source "$(dirname "$0")/harness.sh"

test_json_has_each_section() {
    exits 0 "$ferry" info --json
    json_says stdout '["version", "transport", "device", "capability", "limit"] - [.facts[].section] == []'
    json_says stdout '.facts | all((.available | type) == "boolean" and .name != "")'
    json_says stdout '.facts | all(has("value") == (.section == "limit"))'
    json_says stdout 'any(.facts[]; .value == 1073741824)'
}

test_text_shows_what_json_does() {
    exits 0 "$ferry" info
    holds stderr ''
    local name
    while read -r name; do
        grep -qF "  $name " stdout
    done < <("$ferry" info --json | jq -r '.facts[].name')
    mentions stdout 1073741824
}

test_odd_bytes_in_the_environment_stay_text() {
    export FERRY_DIR=$PWD/${escape}[2J$'\xff' FERRY_WORKER=$PWD/${escape}[2J$'\xff'
    exits 0 "$ferry" info
    lacks stdout "$escape"
    exits 0 "$ferry" info --json
    lacks stdout '[^ -~]'
    json_says stdout '.facts | length > 0'
}

run_tests

/* Intel's ipsec-mb: its direct calls for GCM, and unchecked jobs for the keystream. */
#include "pages_work.h"

#include <intel-ipsec-mb.h>

static IMB_MGR *manager;

void *start(void)
{
    player.version = imb_get_version_str();
    if (!(manager = alloc_mb_mgr(0)))
        errx(1, "alloc_mb_mgr");
    init_mb_mgr_auto(manager, NULL);
    return shared_new(work_size());
}

static void seal(const struct work *work, size_t i)
{
    static _Alignas(64) struct gcm_key_data key;
    struct gcm_context_data context;
    bool is_128 = work->key_len == 16;

    (is_128 ? manager->gcm128_pre : manager->gcm256_pre)(work->keys + i * ITEM, &key);
    (is_128 ? manager->gcm128_enc
            : manager->gcm256_enc)(&key, &context, work->out + i * PAGE, work->in + i * PAGE, PAGE,
                                   work->ivs + i * ITEM, NULL, 0, work->tags + i * ITEM, 16);
}

static void make_keystream(const struct work *work, size_t i)
{
    static _Alignas(64) unsigned char zeros[PAGE], schedule[15 * 16];
    IMB_JOB *job = IMB_GET_NEXT_JOB(manager);

    (work->key_len == 16 ? aes_keyexp_128_enc_sse : aes_keyexp_256_enc_sse)(work->keys + i * ITEM,
                                                                            schedule);
    job->cipher_mode = IMB_CIPHER_CNTR;
    job->cipher_direction = IMB_DIR_ENCRYPT;
    job->chain_order = IMB_ORDER_CIPHER_HASH;
    job->hash_alg = IMB_AUTH_NULL;
    job->enc_keys = schedule;
    job->key_len_in_bytes = work->key_len;
    job->iv = work->ivs + i * ITEM;
    job->iv_len_in_bytes = 16;
    job->src = zeros;
    job->dst = work->out + i * PAGE;
    job->cipher_start_src_offset_in_bytes = 0;
    job->msg_len_to_cipher_in_bytes = PAGE;
    if (!IMB_SUBMIT_JOB_NOCHECK(manager))
        errx(1, "a counter-mode job did not complete at once");
}

void compute(const struct work *work)
{
    for (size_t i = 0; i < work->count; i++)
        (work->gcm ? seal : make_keystream)(work, i);
}

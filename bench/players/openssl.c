/* OpenSSL's EVP, with one context that only gets a new key and IV for each page. */
#include "pages_work.h"

#include <openssl/evp.h>

static EVP_CIPHER_CTX *cipher;

void *start(void)
{
    player.version = OpenSSL_version(OPENSSL_VERSION_STRING);
    cipher = EVP_CIPHER_CTX_new();
    return shared_new(work_size());
}

void compute(const struct work *work)
{
    static _Alignas(64) unsigned char zeros[PAGE];
    const EVP_CIPHER *gcm = work->key_len == 16 ? EVP_aes_128_gcm() : EVP_aes_256_gcm();
    const EVP_CIPHER *ctr = work->key_len == 16 ? EVP_aes_128_ctr() : EVP_aes_256_ctr();
    int len;

    if (!EVP_CIPHER_CTX_get0_cipher(cipher))
        EVP_EncryptInit_ex2(cipher, work->gcm ? gcm : ctr, NULL, NULL, NULL);
    for (size_t i = 0; i < work->count; i++) {
        EVP_EncryptInit_ex2(cipher, NULL, work->keys + i * ITEM, work->ivs + i * ITEM, NULL);
        EVP_EncryptUpdate(cipher, work->out + i * PAGE, &len,
                          work->gcm ? work->in + i * PAGE : zeros, PAGE);
        if (work->gcm) {
            EVP_EncryptFinal_ex(cipher, work->tags + i * ITEM, &len);
            EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, 16, work->tags + i * ITEM);
        }
    }
}

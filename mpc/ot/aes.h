/* AES-128 under a public key, which silent OT uses as a random permutation. */
#ifndef TD_MPC_OT_AES_H
#define TD_MPC_OT_AES_H

#include <openssl/evp.h>

#include "base/status.h"
#include "mpc/ot/block.h"

/* The portable kernels use OpenSSL's context, and the others the round keys. */
typedef struct {
    td_block round_keys[11];
    EVP_CIPHER_CTX *cipher;
} td_aes;

/* `aes` starts zeroed, and is to be cleared even if this fails. */
TD_RESULT td_aes_init(td_aes *aes, td_block key);
void td_aes_clear(td_aes *aes);

#endif

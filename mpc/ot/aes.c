#include "mpc/ot/aes.h"

#include "mpc/ot/kernels.h"

td_status td_aes_init(td_aes *aes, td_block key) {
    aes->cipher = EVP_CIPHER_CTX_new();
    TD_REQUIRE(aes->cipher && EVP_EncryptInit_ex(aes->cipher, EVP_aes_128_ecb(), NULL, NULL, NULL),
               TD_EINTERNAL, "OpenSSL offers no AES");
    TD_DISPATCH(td_ot_kernels)->set_key(aes, key);
    return TD_OK;
}

void td_aes_clear(td_aes *aes) {
    EVP_CIPHER_CTX_free(aes->cipher);
    aes->cipher = NULL;
}

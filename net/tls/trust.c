#include "net/tls/trust.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <string.h>

enum { SECURITY_LEVEL = 2 }; /* 112 bits, for every key and signature in a chain */

typedef struct {
    char *path;
    X509 *pinned; /* or the next two */
    X509_STORE *authorities;
    char *name;
} rule;

struct td_trust {
    rule *rules;
    size_t count;
};
TD_DEFINE_DROP(td_trust)

static td_status load_rule(const td_tls_peer *peer, rule *r) {
    r->path = strdup(peer->certificate ? peer->certificate : peer->ca);
    TD_REQUIRE(r->path && (peer->certificate || (r->name = strdup(peer->name))), TD_ENOMEM,
               "out of memory");
    if (!peer->certificate)
        return td_pem_authorities(r->path, &r->authorities);
    TD_AUTO(td_chain_drop) td_chain *chain = NULL;
    TD_TRY(td_pem_certificates(r->path, &chain));
    r->pinned = sk_X509_shift(chain);
    return TD_OK;
}

static td_status check_distinct(const rule *a, const rule *b) {
    TD_REQUIRE(!a->pinned || !b->pinned || X509_cmp(a->pinned, b->pinned), TD_EINVAL,
               "two peers have the same certificate (%s and %s); each needs its own", a->path,
               b->path);
    TD_REQUIRE(!a->name || !b->name || strcasecmp(a->name, b->name) || strcmp(a->path, b->path),
               TD_EINVAL, "two peers have the name \"%s\" from %s; each needs its own", a->name,
               a->path);
    return TD_OK;
}

td_status td_trust_new(const td_tls_peer *peers, size_t count, td_trust **out) {
    TD_AUTO(td_trust_drop) td_trust *trust = NULL;
    TD_ALLOC(trust, 1);
    TD_ALLOC(trust->rules, count);
    trust->count = count;
    for (size_t i = 0; i < count; i++) {
        TD_TRY(load_rule(&peers[i], &trust->rules[i]));
        for (size_t j = 0; j < i; j++)
            TD_TRY(check_distinct(&trust->rules[j], &trust->rules[i]));
    }
    *out = TD_TAKE(trust);
    return TD_OK;
}

void td_trust_free(td_trust *trust) {
    if (!trust)
        return;
    for (size_t i = 0; i < trust->count; i++) {
        X509_free(trust->rules[i].pinned);
        X509_STORE_free(trust->rules[i].authorities);
        free(trust->rules[i].path);
        free(trust->rules[i].name);
    }
    free(trust->rules);
    free(trust);
}

size_t td_trust_count(const td_trust *trust) {
    return trust->count;
}

td_status td_trust_check_dates(const td_trust *trust) {
    for (size_t i = 0; i < trust->count; i++)
        if (trust->rules[i].pinned)
            TD_TRY(td_pem_check_dates(trust->rules[i].pinned, trust->rules[i].path));
    return TD_OK;
}

/* ---- Judging. The codes are chosen for the alerts that OpenSSL makes of them. ---- */

/* Its name, and the start of the fingerprint that `openssl x509 -fingerprint -sha256` prints. */
static const char *describe(const X509 *x509, char text[192]) {
    char subject[128] = "";
    uint8_t hash[EVP_MAX_MD_SIZE] = {0};
    X509_NAME_oneline(X509_get_subject_name(x509), subject, sizeof subject);
    X509_digest(x509, EVP_sha256(), hash, NULL);
    snprintf(text, 192, "(%s, SHA-256 %02X:%02X:%02X:%02X:%02X:%02X...)", subject, hash[0], hash[1],
             hash[2], hash[3], hash[4], hash[5]);
    return text;
}

static int judge_dates(const X509 *x509, const char *name) {
    if (!td_pem_check_dates(x509, name).code)
        return X509_V_OK;
    return X509_cmp_current_time(X509_get0_notAfter(x509)) <= 0 ? X509_V_ERR_CERT_HAS_EXPIRED
                                                                : X509_V_ERR_CERT_NOT_YET_VALID;
}

static bool bears_name(X509 *x509, const char *name) {
    return X509_check_ip_asc(x509, name, 0) == 1 ||
           X509_check_host(x509, name, 0, X509_CHECK_FLAG_NO_WILDCARDS, NULL) == 1;
}

static int verify_chain(const rule *r, X509 *presented, td_chain *others, bool dialled) {
    X509_STORE_CTX *context = X509_STORE_CTX_new();
    int verdict = X509_V_ERR_OUT_OF_MEM;
    if (context && X509_STORE_CTX_init(context, r->authorities, presented, others) &&
        X509_STORE_CTX_set_purpose(context,
                                   dialled ? X509_PURPOSE_SSL_SERVER : X509_PURPOSE_SSL_CLIENT)) {
        X509_VERIFY_PARAM_set_auth_level(X509_STORE_CTX_get0_param(context), SECURITY_LEVEL);
        if (X509_verify_cert(context) == 1)
            verdict = X509_V_OK;
        else if (X509_STORE_CTX_get_error(context))
            verdict = X509_STORE_CTX_get_error(context);
    }
    X509_STORE_CTX_free(context);
    ERR_clear_error();
    return verdict;
}

static int judge_issued(const rule *r, X509 *presented, td_chain *others, bool dialled) {
    char seen[192];
    int verdict = verify_chain(r, presented, others, dialled);
    if (!verdict)
        return verdict;
    describe(presented, seen);
    if (judge_dates(presented, seen) == verdict)
        return verdict;
    td_error_format("the authority %s does not vouch for the peer's certificate %s: %s", r->path,
                    seen, X509_verify_cert_error_string(verdict));
    return verdict == X509_V_ERR_INVALID_PURPOSE ? verdict : X509_V_ERR_INVALID_CA;
}

/* Explains a certificate that no rule is meant for. A stranger can make this run, so it tries only
 * a few authorities. */
static int judge_stranger(const rule *first, const rule *end, X509 *presented, td_chain *others,
                          bool dialled) {
    char seen[192];
    describe(presented, seen);
    const rule *tried = NULL;
    unsigned tries = 0;
    for (const rule *r = first; r < end && tries < 4; r++) {
        if (r->pinned || (tried && !strcmp(tried->path, r->path)))
            continue;
        tries++;
        if (verify_chain(tried = r, presented, others, dialled))
            continue;
        td_error_format("the peer's certificate %s is from %s but has the wrong name: it is not "
                        "for %s",
                        seen, r->path, dialled ? r->name : "any configured certificate_name");
        return X509_V_ERR_HOSTNAME_MISMATCH;
    }
    td_error_format("the peer presented an unknown certificate %s, which is not %s%s", seen,
                    dialled && !first->pinned ? "from " : "",
                    dialled ? first->path : "that of any configured peer");
    return X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT;
}

int td_trust_judge(const td_trust *trust, X509 *presented, td_chain *others, bool dialled,
                   size_t *peer) {
    const rule *first = trust->rules + (dialled ? *peer : 0);
    const rule *end = dialled ? first + 1 : first + trust->count;
    for (const rule *r = first; r < end; r++) {
        if (r->pinned && !X509_cmp(presented, r->pinned)) {
            *peer = (size_t)(r - trust->rules);
            return judge_dates(r->pinned, r->path);
        }
    }
    int verdict = X509_V_OK;
    for (const rule *r = first; r < end; r++) {
        if (r->pinned || !bears_name(presented, r->name))
            continue;
        *peer = (size_t)(r - trust->rules);
        if (!(verdict = judge_issued(r, presented, others, dialled)))
            return verdict;
    }
    return verdict ? verdict : judge_stranger(first, end, presented, others, dialled);
}

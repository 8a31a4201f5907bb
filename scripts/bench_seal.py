#!/usr/bin/env python3
"""Times SEAL's BFV multiplication on one core, to set beside `bench_bfv`: two full vectors of
slots, SEAL's default modulus and a 20-bit plaintext modulus. Needs tenseal, which is listed in
scripts/requirements/peers.txt.
"""

import importlib
import statistics
import time

RUNS = 11


def measure(degree: int) -> str:
    seal = importlib.import_module("tenseal.sealapi")
    level = seal.SEC_LEVEL_TYPE.TC128
    primes, plain_modulus = (
        seal.CoeffModulus.BFVDefault(degree, level),
        seal.PlainModulus.Batching(degree, 20),
    )
    parameters = seal.EncryptionParameters(seal.SCHEME_TYPE.BFV)
    parameters.set_poly_modulus_degree(degree)
    parameters.set_coeff_modulus(primes)
    parameters.set_plain_modulus(plain_modulus)
    context = seal.SEALContext(parameters, True, level)
    generator, keys = seal.KeyGenerator(context), seal.RelinKeys()
    generator.create_relin_keys(keys)
    encoder, evaluator = seal.BatchEncoder(context), seal.Evaluator(context)

    plain, product = seal.Plaintext(), seal.Ciphertext()
    factors = [seal.Ciphertext(), seal.Ciphertext()]
    for shift, factor in enumerate(factors):
        encoder.encode(list(range(shift, degree + shift)), plain)
        seal.Encryptor(context, generator.secret_key()).encrypt_symmetric(plain, factor)

    multiply, both = [], []
    for _ in range(RUNS):
        begin = time.perf_counter()
        evaluator.multiply(*factors, product)
        multiply.append(time.perf_counter() - begin)
        evaluator.relinearize_inplace(product, keys)
        both.append(time.perf_counter() - begin)

    seal.Decryptor(context, generator.secret_key()).decrypt(product, plain)
    if encoder.decode_uint64(plain) != [i * (i + 1) % plain_modulus.value() for i in range(degree)]:
        raise SystemExit(f"SEAL's product is wrong at degree {degree}")
    bits = [prime.bit_count() for prime in primes]
    return (
        f"N = {degree}, {sum(bits[:-1])} + {bits[-1]} bits: "
        f"multiply {statistics.median(multiply) * 1e6:.0f} us, "
        f"with relinearisation {statistics.median(both) * 1e6:.0f} us"
    )


if __name__ == "__main__":
    for n in (8192, 16384, 32768):
        print(measure(n), flush=True)

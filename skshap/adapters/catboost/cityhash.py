"""CityHash64 1.0 (Pike and Alakuijala), by which CatBoost identifies category labels."""

from __future__ import annotations

from functools import lru_cache

_MASK = 2**64 - 1
_K0, _K1, _K2, _K3 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F, 0xC949D7C7509E6557


@lru_cache(maxsize=65536)
def hash_label(text: bytes) -> int:
    """Return the low 32 bits of the hash of `text`."""
    hash_text = (
        _hash_up_to_32_bytes if len(text) <= 32 else _hash_up_to_64_bytes if len(text) <= 64 else _hash_long_text
    )
    return hash_text(text) & 0xFFFFFFFF


def _read_word(text: bytes, start: int, size: int = 8) -> int:
    return int.from_bytes(text[start:][:size], "little")


def _rotate_right(value: int, bits: int) -> int:
    value &= _MASK
    return (value >> bits | value << (64 - bits)) & _MASK


def _shift_mix(value: int) -> int:
    value &= _MASK
    return value ^ value >> 47


def _mix_pair(low: int, high: int) -> int:
    multiplier = 0x9DDFEA08EB382D69
    return _shift_mix((high ^ _shift_mix((low ^ high) * multiplier)) * multiplier) * multiplier & _MASK


def _hash_up_to_32_bytes(text: bytes) -> int:
    size = len(text)
    if size > 16:
        a, b, c, d = (
            _read_word(text, 0) * _K1,
            _read_word(text, 8),
            _read_word(text, -8) * _K2,
            _read_word(text, -16) * _K0,
        )
        return _mix_pair(_rotate_right(a - b, 43) + _rotate_right(c, 30) + d, a + _rotate_right(b ^ _K3, 20) - c + size)
    if size > 8:
        last = _read_word(text, -8)
        return _mix_pair(_read_word(text, 0), _rotate_right(last + size, size)) ^ last
    if size >= 4:
        return _mix_pair(size + (_read_word(text, 0, 4) << 3), _read_word(text, -4, 4))
    if size:
        return _shift_mix((text[0] + (text[size >> 1] << 8)) * _K2 ^ (size + (text[-1] << 2)) * _K3) * _K2
    return _K2


def _hash_up_to_64_bytes(text: bytes) -> int:
    def mix_half(a: int, z: int, middle: int) -> tuple[int, int]:
        first_sum = a + _read_word(text, middle)
        second_sum = first_sum + _read_word(text, middle + 8)
        return second_sum + z, _rotate_right(a + z, 52) + _rotate_right(second_sum, 31) + _rotate_right(
            a, 37
        ) + _rotate_right(first_sum, 7)

    front = mix_half(_read_word(text, 0) + (len(text) + _read_word(text, -16)) * _K0, _read_word(text, 24), 8)
    back = mix_half(_read_word(text, 16) + _read_word(text, -32), _read_word(text, -8), -24)
    mixed = _shift_mix((front[0] + back[1]) * _K2 + (back[0] + front[1]) * _K0)
    return _shift_mix(mixed * _K0 + front[1]) * _K2


def _mix_32_bytes(text: bytes, start: int, a: int, b: int) -> tuple[int, int]:
    first, second, third, fourth = (_read_word(text, start + 8 * i) for i in range(4))
    a += first
    total = a + second + third
    return (total + fourth) & _MASK, (_rotate_right(b + a + fourth, 21) + _rotate_right(total, 44) + a) & _MASK


def _hash_long_text(text: bytes) -> int:
    size = len(text)
    x, y, z = _read_word(text, 0), _read_word(text, -16) ^ _K1, _read_word(text, -56) ^ _K0
    v, w = _mix_32_bytes(text, -64, size, y), _mix_32_bytes(text, -32, size * _K1, _K0)
    z += _shift_mix(v[1]) * _K1
    x, y = _rotate_right(z + x, 39) * _K1, _rotate_right(y, 33) * _K1
    for start in range(0, (size - 1) & ~63, 64):
        x = _rotate_right(x + y + v[0] + _read_word(text, start + 16), 37) * _K1 ^ w[1]
        y = _rotate_right(y + v[1] + _read_word(text, start + 48), 42) * _K1 ^ v[0]
        z = _rotate_right(z ^ w[0], 33)
        v, w = _mix_32_bytes(text, start, v[1] * _K1, x + w[0]), _mix_32_bytes(text, start + 32, z + w[1], y)
        x, z = z, x
    return _mix_pair(_mix_pair(v[0], w[0]) + _shift_mix(y) * _K1 + z, _mix_pair(v[1], w[1]) + x)

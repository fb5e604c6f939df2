"""What a CPU offers, as plain data. `runtime.host` fills it in for this machine."""

from __future__ import annotations

from dataclasses import dataclass

CACHE_LINE = 64


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: frozenset[str]  # LLVM's names, such as "avx2"
    l1_bytes: int = 32 << 10  # of data, for one core
    l2_bytes: int = 512 << 10
    l3_bytes: int = 16 << 20  # shared
    cores: int = 8

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def system(self) -> str:
        return "windows" if "windows" in self.triple else "macos" if "apple" in self.triple else "linux"

    @property
    def vector_bytes(self) -> int:
        if "avx512bw" in self.features:
            return 64
        return 32 if "avx2" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32

    @property
    def has_fma(self) -> bool:
        return not self.is_x86 or "fma" in self.features

    @property
    def converts_float16(self) -> bool:
        """Whether one instruction converts between float16 and float32."""
        return not self.is_x86 or "f16c" in self.features

    @property
    def shuffles_bytes(self) -> bool:
        """Whether one instruction picks bytes from a register by the bytes of another."""
        return "ssse3" in self.features

    @property
    def permutes_bytes(self) -> bool:
        """Whether that reaches across all 64 bytes of a register, and not only within each 16."""
        return "avx512vbmi" in self.features

    @property
    def dots_bytes(self) -> bool:
        """Whether one instruction adds four products of bytes to each 32-bit lane, with no saturation."""
        on_x86 = "avx512vnni" if self.vector_bytes == 64 else "avxvnni"
        return (on_x86 if self.is_x86 else "dotprod") in self.features

    def inverse_root_bits(self, element_bytes: int) -> int:
        """The right bits in its estimate of a reciprocal square root, or 0 if it has none worth refining."""
        return 14 if self.vector_bytes == 64 else 11 * (self.vector_bytes == 32 and element_bytes == 4)

    def masks_natively(self, element_bytes: int) -> bool:
        """Whether one instruction loads or stores some lanes of a vector of such elements."""
        return self.vector_bytes == 64 or (self.vector_bytes == 32 and element_bytes >= 4)

"""Cohere signs nothing."""

from ...model.parts import Part
from ..base.signer import Sign, Signer


class CohereSigner(Signer):
    def signed(self, parts: list[Part], sign: Sign) -> list[Part]:
        return parts

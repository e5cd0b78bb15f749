"""Claude signs each reasoning block on Bedrock too."""

from collections.abc import Iterator, Mapping

from ...model.requests import ParsedRequest, Problem
from ..base.fields import Json, optional_str
from ..base.signer import Signer


class BedrockSigner(Signer):
    def missing(self, body: Json, request: ParsedRequest, dependants: Mapping[str, str]) -> Iterator[Problem]:
        if optional_str(body, "additionalModelRequestFields", "thinking", "type") == "enabled":
            yield from self.calls_without_thinking(body, request, dependants)

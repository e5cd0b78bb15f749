"""The public view of OpenAI-style annotations, which Responses and Chat share."""

from ...model.parts import Citation
from .fields import dig, optional_str


def annotation_citation(annotation: object) -> Citation | None:
    nested = dig(annotation, "url_citation")
    source = nested if type(nested) is dict else annotation
    url, title = optional_str(source, "url"), optional_str(source, "title") or optional_str(source, "filename")
    quoted = optional_str(source, "content") or optional_str(source, "snippet") or optional_str(source, "summary")
    return Citation(url, title, quoted) if url or title else None

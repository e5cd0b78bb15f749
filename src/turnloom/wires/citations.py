"""The public view of OpenAI-style annotations, which Responses and Chat share."""

from ..model.parts import Citation
from .fields import dig, label


def annotation_citation(annotation: object) -> Citation | None:
    nested = dig(annotation, "url_citation")
    source = nested if type(nested) is dict else annotation
    url, title = label(source, "url"), label(source, "title") or label(source, "filename")
    quoted = label(source, "content") or label(source, "snippet") or label(source, "summary")
    return Citation(url, title, quoted) if url or title else None

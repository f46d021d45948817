"""The built-in answer selectors."""

import os
from typing import Literal
from urllib.parse import urlsplit

import attrs
from attrs.validators import ge, gt, in_

from qgkit.api import Spec, hookimpl

QGKIT_API = 1


@attrs.frozen
class LocalSelectorOptions:
    size: Literal["small", "medium", "large"] = attrs.field(
        factory=lambda: os.environ.get("QGKIT_ANSWER_SELECTOR_SIZE", "large"),
        validator=in_(("small", "medium", "large")),
    )


@attrs.frozen
class OpenAiSelectorOptions:
    base_url: str = attrs.field()  # has no default, so that text only goes to a server that the user names
    model: str
    api_key_variable: str | None = None  # the name of an environment variable
    timeout: float = attrs.field(default=120.0, validator=gt(0))  # seconds
    max_retries: int = attrs.field(default=3, validator=ge(0))
    max_candidates: int = attrs.field(default=20, validator=gt(0))

    @base_url.validator
    def _validate_base_url(self, _: object, base_url: str) -> None:
        if (parts := urlsplit(base_url)).scheme not in ("http", "https") or not parts.hostname:
            raise ValueError(f"base_url must be an http:// or https:// URL, not {base_url!r}.")


@hookimpl
def qgkit_answer_selectors() -> list[Spec]:
    return [
        Spec(
            "local",
            "Pretrained rerankers, run on this machine",
            f"{__name__}.local:LocalSelector",
            LocalSelectorOptions,
        ),
        Spec(
            "openai",
            "A chat model on an OpenAI-compatible server, such as Ollama, llama.cpp or vLLM",
            f"{__name__}.openai:OpenAiSelector",
            OpenAiSelectorOptions,
        ),
    ]

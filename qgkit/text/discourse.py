"""Patterns for the words that negate, qualify or label a statement."""

import re

NEGATION = re.compile(r"\b(not|no|never|cannot|neither|nor|none|without|prohibited)\b|n['’]t\b", re.I)
QUALIFICATION = re.compile(
    r"(but|however|yet|except|unless|otherwise|nevertheless|nonetheless|notwithstanding|even so|instead"
    r"|that (being )?said|provided that|in some cases"
    r"|(please )?(note|be aware|keep in mind)(?=[^.]*\b(not|only|still|unless|retain|continue|remain|keep)\b)"
    r"|(the|one|an|as an)( only| sole| one)? exceptions?|there (are|is) (\w+ ){0,3}exceptions?"
    r"|(this|that|these|the (above|foregoing))( \w+){0,2} (does|do|will|shall|is|are) ?(not|n['’]t|excludes?)"
    r"|(this|that) excludes|[^.]{0,50}, (however|though),)(?!\w)",
    re.I,
)
RUN_IN_LABEL = re.compile(
    r"(?!(?:We|You|If|This|It|Please)\b)[A-Z][^\s.:]*(?: [^\s.:]+){0,7}?(?: ?:|\.| [–—-]) (?=\S)"
)

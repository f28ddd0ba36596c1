"""The API's OpenAPI description, made from its own types. `python -m fpstream.service.web.openapi` prints it."""

import json
from typing import Any, get_type_hints

import msgspec

from fpstream.service.web.api import ANSWERS, ROOT, Answer
from fpstream.service.web.guard import Failure


def types_of(answer: Answer) -> tuple[Any, Any]:
    """Those of its query and of its result."""
    query, result = get_type_hints(answer).values()
    return query, result


def description() -> dict[str, Any]:
    results = [Failure, *(types_of(answer)[1] for answer in ANSWERS.values())]
    (failure, *schemas), components = msgspec.json.schema_components(
        results, ref_template="#/components/schemas/{name}"
    )
    paths = {
        path: {"get": _operation(path, answer, schema, failure)}
        for (path, answer), schema in zip(ANSWERS.items(), schemas, strict=True)
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "fpstream", "version": "1", "description": "Where devices are, and where they have been."},
        "servers": [{"url": ROOT}],
        "security": [{"token": []}, {}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(path: str, answer: Answer, result: object, failure: object) -> dict[str, Any]:
    _, components = msgspec.json.schema_components([types_of(answer)[0]])
    (query,) = components.values()
    parameters = [
        {
            "name": name,
            "in": "path" if f"{{{name}}}" in path else "query",
            "required": name in query["required"],
            "schema": _as_parameter(schema),
        }
        for name, schema in query["properties"].items()
    ]
    responses = {
        status: {"description": about, "content": {"application/json": {"schema": schema}}}
        for status, about, schema in (("200", "The answer.", result), ("default", "A refusal.", failure))
    }
    return {"operationId": answer.__name__, "summary": answer.__doc__, "parameters": parameters, "responses": responses}


def _as_parameter(schema: dict[str, Any]) -> dict[str, Any]:
    """A query has no null, and JSON Schema's patterns have other anchors than Python's."""
    plain = dict(next(option for option in schema.get("anyOf", [schema]) if option.get("type") != "null"))
    if "pattern" in plain:
        plain["pattern"] = plain["pattern"].replace(r"\A", "^").replace(r"\Z", "$")
    return plain


if __name__ == "__main__":
    print(json.dumps(description(), indent=2))

"""The API reference at /api/docs. Its assets are served locally, so it works offline."""

from copy import deepcopy
from importlib.metadata import distribution
from typing import Any

from litestar import Request
from litestar.handlers import HTTPRouteHandler
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin, SwaggerRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from litestar.static_files import create_static_files_router

from mao_protocol.errors import ErrorReason

type JsonObject = dict[str, Any]

_ASSETS_PATH = "/api/docs-assets"
_SCHEMAS_PATH = "#/components/schemas/"
_ERROR_REFERENCE = {"$ref": f"{_SCHEMAS_PATH}ApiError"}


def _create_operation_id(handler: HTTPRouteHandler, *_: object) -> str:
    """Return the handler's name in camelCase. Renaming a handler breaks generated clients."""
    first_word, *other_words = handler.handler_name.split("_")
    return first_word + "".join(map(str.capitalize, other_words))


def _build_envelope_schema(codes: list[int], **members: JsonObject) -> JsonObject:
    properties = {
        "code": {"type": "integer", "enum": codes},
        "message": {"type": "string"},
        "timestamp": {"type": "integer", "description": "Milliseconds since the Unix epoch"},
        **members,
    }
    return {"type": "object", "properties": properties, "required": list(properties)}


def _build_response(description: str, schema: JsonObject) -> JsonObject:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _build_success_schema(envelope: JsonObject) -> JsonObject:
    """`data` is present unless its type is None, since null members are omitted."""
    data = envelope["properties"]["data"]
    variants = [variant for variant in data.get("oneOf", [data]) if variant != {"type": "null"}]
    if not variants:
        return _build_envelope_schema([0])
    return _build_envelope_schema([0], data={"oneOf": variants} if variants[1:] else variants[0])


def _build_responses(operation: JsonObject, schemas: JsonObject) -> JsonObject:
    reference = operation["responses"]["200"]["content"]["application/json"]["schema"]["$ref"]
    success = _build_success_schema(schemas[reference.removeprefix(_SCHEMAS_PATH)])
    description = "Success if `code` is 0. Most failures also have this status."
    responses = {"200": _build_response(description, {"oneOf": [success, _ERROR_REFERENCE]})}
    statuses = {500, 503}
    if "requestBody" in operation:
        statuses |= {400, 413, 429}
    if operation.get("security") != [{}]:
        statuses |= {401, 429}
    for status in sorted(statuses):
        reasons = ", ".join(f"`{reason}`" for reason in ErrorReason if reason.http_status == status)
        responses[str(status)] = _build_response(reasons, _ERROR_REFERENCE)
    return responses | {"default": _build_response("Any other failure", _ERROR_REFERENCE)}


def _describe_responses(document: JsonObject) -> JsonObject:
    """Replace Litestar's responses, which describe its own error format and not `web`'s."""
    document = deepcopy(document)
    schemas = document["components"]["schemas"]
    for path_item in document["paths"].values():
        for operation in path_item.values():
            operation["responses"] = _build_responses(operation, schemas)
    document["components"]["schemas"] = {
        **{name: schema for name, schema in schemas.items() if not name.startswith("Envelope")},
        "ErrorReason": {"type": "string", "enum": list(map(str, ErrorReason))},
        "ApiError": _build_envelope_schema(
            sorted({reason.code for reason in ErrorReason}),
            reason={"$ref": f"{_SCHEMAS_PATH}ErrorReason"},
        ),
    }
    return document


class _JsonRenderer(JsonRenderPlugin):
    def render(self, request: Request[Any, Any, Any], openapi_schema: JsonObject) -> bytes:
        return super().render(request, _describe_responses(openapi_schema))


class _SwaggerRenderer(SwaggerRenderPlugin):
    def render(self, request: Request[Any, Any, Any], openapi_schema: JsonObject) -> bytes:
        return super().render(request, _describe_responses(openapi_schema))


OPENAPI = OpenAPIConfig(
    title="mao-sessions",
    version="1",
    path="/api/docs",
    operation_id_creator=_create_operation_id,
    use_handler_docstrings=True,
    components=Components(security_schemes={"token": SecurityScheme("http", scheme="bearer")}),
    security=[{"token": []}],
    render_plugins=[
        _SwaggerRenderer(
            js_url=f"{_ASSETS_PATH}/swagger-ui-bundle.js",
            css_url=f"{_ASSETS_PATH}/swagger-ui.css",
            standalone_preset_js_url=f"{_ASSETS_PATH}/swagger-ui-standalone-preset.js",
            favicon="",
        ),
        _JsonRenderer(),
    ],
)
DOCS_ASSETS = create_static_files_router(
    _ASSETS_PATH, directories=[str(distribution("swagger-ui-py").locate_file("swagger_ui/static"))]
)

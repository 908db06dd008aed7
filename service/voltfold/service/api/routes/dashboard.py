"""Serves the dashboard's files. They hold no data: all of that comes through the API."""

from pathlib import Path

from fastapi import APIRouter, Request, Response

from voltfold.service.errors import NotFoundError

router = APIRouter(include_in_schema=False)

FOLDER, PREFIX = Path(__file__).parents[2] / "dashboard", "/dashboard/"
# Not left to the system's table, which on some machines calls a script plain text.
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_FILES = {path.relative_to(FOLDER).as_posix(): path for path in FOLDER.rglob("*") if path.is_file()}
_HEADERS = {
    # The browser itself then refuses other sites, inline scripts, and text turned into markup.
    "Content-Security-Policy": (
        "default-src 'self'; object-src 'none'; base-uri 'none'; form-action 'none';"
        " frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-cache",  # so that an upgrade never mixes old and new files
    "Referrer-Policy": "no-referrer",
}


@router.api_route("/", methods=["GET", "HEAD"])
def page() -> Response:
    return file("index.html")


@router.get(PREFIX + "access.json")
async def access(request: Request) -> dict[str, bool]:
    """Any refusal tells as much, but browsers log those as errors."""
    return {"needs_key": request.app.state.needs_key}


@router.api_route(PREFIX + "{name:path}", methods=["GET", "HEAD"])
def file(name: str) -> Response:
    if name not in _FILES:
        raise NotFoundError("path", "the dashboard has no such file; its page is at /.")
    media_type = _TYPES.get(_FILES[name].suffix, "text/plain")
    return Response(_FILES[name].read_bytes(), headers=_HEADERS, media_type=media_type)

"""The dashboard's files, without a browser."""

from voltfold.service.api.access import Access
from voltfold.service.api.app import create_app


def test_only_the_dashboards_own_files_are_served_without_a_key(client, services):
    locked = type(client)(create_app(services, Access("k" * 16)), str(client.base_url))
    page, script = locked.get("/"), locked.get("/dashboard/main.js")
    assert "default-src 'self'" in page.headers["content-security-policy"]
    assert script.headers["content-type"].startswith("text/javascript")
    assert "MIT" in locked.get("/dashboard/uplot/LICENSE").text
    for path in ("%2e%2e/access.py", "%2e%2e/v1/grids", "views", ""):
        assert locked.get(f"/dashboard/{path}").status_code == 404

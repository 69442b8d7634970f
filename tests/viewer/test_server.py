"""Who may reach the viewer's server."""

import contextlib
import http.client
from urllib.parse import urlsplit

import pytest

import deepformer_jax as df
from deepformer_jax.viewer.server import Viewer

WEBSOCKET_HEADERS = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


@pytest.fixture(scope="module")
def viewer():
    with contextlib.closing(Viewer(lambda document: None, 0)) as viewer:
        yield viewer


def request_status(viewer, path, headers=None):
    path = path.format(token=urlsplit(viewer.url).path.strip("/"))
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", viewer.port)) as connection:
        connection.request("GET", path, headers=headers or {})
        return connection.getresponse().status


@pytest.mark.parametrize("path", ["/", "/ws", "/autoload.js", "/" + "0" * 48, "/?token={token}"])
def test_request_without_the_token_is_refused(viewer, path):
    assert request_status(viewer, path) == 403


@pytest.mark.parametrize(
    ("path", "headers", "expected_status"),
    [
        ("/{token}/", {}, 200),
        ("/{token}/", {"Host": "localhost:9000"}, 200),  # an SSH tunnel from another port
        ("/{token}/", {"Host": "other.invalid"}, 403),
        ("/{token}/autoload.js", {"Origin": "http://other.invalid"}, 403),
        ("/{token}/ws", {**WEBSOCKET_HEADERS, "Origin": "http://localhost:9000"}, 403),
    ],
)
def test_only_its_own_host_and_origin_are_served(viewer, path, headers, expected_status):
    assert request_status(viewer, path, headers) == expected_status


def test_each_viewer_has_its_own_token_on_the_loopback_interface(viewer):
    with contextlib.closing(Viewer(lambda document: None, 0)) as other:
        assert other.url.startswith("http://127.0.0.1:")
        assert request_status(other, urlsplit(viewer.url).path) == 403
    with pytest.raises(df.InputError, match=f"port is {viewer.port}, which cannot be opened"):
        Viewer(lambda document: None, viewer.port)

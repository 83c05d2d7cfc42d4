"""Small HTTP servers that fake a pager and Grafana."""

import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.services import find_free_port


class _ReceiverRequestHandler(BaseHTTPRequestHandler):
    def _serve_request(self):
        owner, url = self.server.owner, urlsplit(self.path)
        length = int(self.headers.get("Content-Length", 0))
        body = json.loads(self.rfile.read(length)) if length else None
        owner.responding.wait()
        with owner.lock:
            status, response = owner.handle_request(
                self.command, url.path, parse_qs(url.query), body, self.headers
            )
        content = response if isinstance(response, bytes) else json.dumps(response).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PATCH = do_DELETE = _serve_request

    def log_message(self, *arguments):
        pass


class _HttpReceiver:
    """While `responding` is clear, requests block. They are executed once it is set, however late."""

    def __init__(self):
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.responding, self.lock = threading.Event(), threading.Lock()
        self.responding.set()

    def start(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), _ReceiverRequestHandler)
        self._server.owner = self
        self._server.handle_error = lambda *client: None  # clients disconnect when they time out
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.responding.set()
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()


class WebhookReceiver(_HttpReceiver):
    """Records each POST request's path and body in `posts`."""

    def __init__(self):
        super().__init__()
        self.posts = []

    def handle_request(self, method, path, query, body, headers):
        if method != "POST":
            return 405, b""
        self.posts.append((path, body))
        return 200, b"ok"

    def get_webhooks(self, receiver, **group):
        matches = [body for path, body in self.posts if path == f"/{receiver}"]
        return [body for body in matches if group.items() <= body["groupLabels"].items()]

    def get_chat_messages(self, receiver, containing=""):
        """Return the title and text of each notification, as rendered by the shipped templates."""
        matches = [body["attachments"][0] for path, body in self.posts if path == f"/{receiver}/chat"]
        return [(item["title"], item["text"]) for item in matches if containing in item["title"]]


class FakeGrafana(_HttpReceiver):
    """The annotations API as in Grafana's source. `override_status(method)` may replace the status code."""

    TOKEN = "glsa_secret"

    def __init__(self):
        super().__init__()
        self.annotations, self.requests = {}, []
        self.override_status = lambda method: None
        self._ids = itertools.count(1)

    def handle_request(self, method, path, query, body, headers):
        self.requests.append(method)
        if headers["Authorization"] != f"Bearer {self.TOKEN}":
            return 401, {"message": "Unauthorized"}
        status, response = self._execute_request(method, path, query, body)
        return self.override_status(method) or status, response

    def _execute_request(self, method, path, query, body):
        if body is not None:
            if any(type(body.get(name, 0)) is not int for name in ("time", "timeEnd")):
                return 400, {"message": "bad request data"}
            if len(json.dumps(body.get("tags", []), ensure_ascii=False).encode()) > 500:
                return 400, {"message": "Tags length exceeds the maximum allowed."}
        if (method, path) == ("GET", "/api/annotations"):
            matches = [item for item in self.annotations.values() if _matches_query(item, query)]
            return 200, matches[::-1][: int(query.get("limit", [100])[0])]
        if (method, path) == ("POST", "/api/annotations"):
            if not body.get("text"):
                return 400, {"message": "text field should not be empty"}
            annotation_id = next(self._ids)
            self.annotations[annotation_id] = {"id": annotation_id, "tags": [], **body}
            return 200, {"message": "Annotation added", "id": annotation_id}
        annotation_id = path.removeprefix("/api/annotations/")
        if not annotation_id.isdigit() or int(annotation_id) not in self.annotations:
            return 404, {"message": "Annotation not matches"}
        if method == "DELETE":
            del self.annotations[int(annotation_id)]
            return 200, {"message": "Annotation deleted"}
        self.annotations[int(annotation_id)].update(body)
        return 200, {"message": "Annotation patched"}


def _matches_query(annotation, query):
    """Grafana counts the matching tags, and a tag with no value matches that name with any value."""
    if "from" in query and "to" in query:
        start, end = int(query["from"][0]), int(query["to"][0])
        if annotation["time"] > end or annotation["timeEnd"] < start:
            return False
    requested = set(query.get("tags", []))
    matching = [tag for tag in annotation["tags"] if requested & {tag, tag.partition(":")[0]}]
    return len(matching) == len(requested)

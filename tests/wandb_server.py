"""A stand-in for W&B's server on loopback: just enough for the real client to upload runs and save a workspace."""

import gzip
import json
import os
import re
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.runs, self.history, self.artifacts, self.views = {}, defaultdict(list), {}, []
        self.operations = []
        self.dies_after = None
        """The number of runs after which it refuses everything."""
        Thread(target=self.serve_forever, daemon=True).start()

    @property
    def environment(self):
        ours = {name: value for name, value in os.environ.items() if name != "WANDB_MODE"}
        return ours | {"WANDB_BASE_URL": self.address, "WANDB_API_KEY": "k" * 40}

    def answer(self, query, variables):
        name = re.search(r"(?:query|mutation)\s+(\w+)", query)
        self.operations.append(name and name[1])
        entity = {"id": "1", "name": "team"}
        project = {"id": "1", "name": "crisp", "entity": entity}
        if "upsertBucket" in query:
            self.runs.setdefault(variables.get("name") or variables["id"], variables)
            bucket = {"id": variables.get("name") or variables["id"], "name": variables.get("name") or variables["id"]}
            return {"upsertBucket": {"bucket": bucket | {"displayName": "run", "project": project}, "inserted": True}}
        if "createRunFiles" in query:
            files = [{"name": own, "uploadUrl": f"{self.address}/upload"} for own in variables["files"]]
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        if "createArtifact(" in query:
            own = variables.get("input", variables)
            self.artifacts[own["artifactCollectionName"]] = own
            sequence = {"id": "1", "latestArtifact": None}
            return {"createArtifact": {"artifact": {"id": "1", "state": "COMMITTED", "artifactSequence": sequence}}}
        if "upsertView" in query:
            self.views.append(variables)
            return {"upsertView": {"view": {"id": "1", "name": variables["name"], "updatedAt": "2020-01-01T00:00:00"}}}
        viewer = {"id": "1", "entity": "team", "username": "user", "flags": "{}", "teams": {"edges": []}}
        return {"viewer": viewer, "serverInfo": {"features": []}, "project": project | {"internalId": "1"}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server, reply = self.server, {}
        if server.dies_after is not None and len(server.runs) > server.dies_after:
            self.send_error(403)
            return
        if self.command == "POST":
            content = json.loads(gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body)
            if self.path == "/graphql":
                reply = {"data": server.answer(content["query"], content.get("variables") or {})}
            elif history := content.get("files", {}).get("wandb-history.jsonl"):
                lines = server.history[self.path.split("/")[-2]]
                lines += enumerate(map(json.loads, history["content"]), history["offset"])
        data = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_PUT = do_POST

    def log_message(self, *_):
        pass

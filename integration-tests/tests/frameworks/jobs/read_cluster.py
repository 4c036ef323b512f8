"""Prints, as JSON, what yarn-api-client reads of a cluster and of one application."""

import json
import sys
from typing import Any

from yarn_api_client import ResourceManager  # type: ignore[import-not-found]

url, token, application = sys.argv[1:]


def bearer(request: Any) -> Any:  # noqa: ANN401
    request.headers["Authorization"] = f"Bearer {token}"
    return request


yarn = ResourceManager([url], auth=bearer)
replies = [
    yarn.cluster_information(),
    yarn.cluster_metrics(),
    yarn.cluster_nodes(),
    yarn.cluster_scheduler(),
    yarn.cluster_applications(states=["RUNNING"]),
    yarn.cluster_application(application),
    yarn.cluster_application_attempts(application),
]
print(json.dumps({key: value for reply in replies for key, value in reply.data.items()}))

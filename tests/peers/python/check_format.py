"""Checks standard input against a published format. Usage: check_format.py FORMAT"""

import json
import sys

import cmarkgfm
import jsonschema
from cmarkgfm.cmark import Options
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from google.protobuf import json_format
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest


def cyclonedx(text: str) -> None:
    error = JsonStrictValidator(SchemaVersion.V1_6).validate_str(text)
    if error:
        sys.exit(str(error))


def markdown(text: str) -> None:
    """Prints it as GitHub would show it, with any raw HTML left in."""
    print(cmarkgfm.github_flavored_markdown_to_html(text, options=Options.CMARK_OPT_UNSAFE))


def ocsf(text: str) -> None:
    """An event a line, each checked against the version and the profiles that the first names."""
    events = [json.loads(line) for line in text.splitlines()]
    metadata = events[0]["metadata"]
    schemas = OcsfJsonSchemaEmbedded(get_ocsf_schema(version=metadata["version"]))
    schema = schemas.get_class_schema(class_name="api_activity", profiles=metadata["profiles"])
    validator = jsonschema.Draft202012Validator(schema)
    for event in events:
        validator.validate(event)


def otlp(text: str) -> None:
    """A request a line. An unknown field is an error. Prints how many records they hold."""
    requests = [json_format.Parse(line, ExportLogsServiceRequest()) for line in text.splitlines()]
    scopes = [scope for it in requests for logs in it.resource_logs for scope in logs.scope_logs]
    print(sum(len(scope.log_records) for scope in scopes))


CHECKS = {"cyclonedx": cyclonedx, "markdown": markdown, "ocsf": ocsf, "otlp": otlp}
CHECKS[sys.argv[1]](sys.stdin.read())

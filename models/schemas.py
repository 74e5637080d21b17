"""JSON Schemas of the two files, for editors. They come from the tables that read the files."""

import tomllib
from importlib.resources import files
from typing import Any, get_args

from reflexarc.runtime.files import policy, robot
from reflexarc.runtime.policy.terms import BUILT_IN

Schema = dict[str, Any]
_NUMBER = {"type": "number"}
_PAIR = {"type": "array", "items": _NUMBER, "minItems": 2, "maxItems": 2}


def robot_schema() -> Schema:
    schema = robot.RobotFile.model_json_schema()
    joint = robot.Joint.model_json_schema()
    del joint["required"]  # it may have them from the defaults
    joint["properties"]["actuator"] = {"type": ["string", "object"]}
    schema["$defs"]["Joint"] = joint
    for key in ("joints", "defaults"):
        schema["properties"][key]["additionalProperties"] = {"$ref": "#/$defs/Joint"}
    return _finished(schema, "robot", robot.FORMAT)


def policy_schema() -> Schema:
    schema = policy.PolicyFile.model_json_schema()
    tables, modes = schema["$defs"], {"enum": list(get_args(policy.ActionMode))}
    schema["properties"]["default_pose"] = _for_each(_NUMBER)
    for table, keys in {
        "_ActionTable": ("scale", "offset", "clip", "rate_limit"),
        "_Gains": ("kp", "kd"),
        "ReferenceSettings": ("tolerance",),
    }.items():
        tables[table]["properties"] |= {key: _for_each(_NUMBER) for key in keys}
    tables["_ActionTable"]["properties"]["mode"] = _for_each(modes)
    tables["_ActionTable"]["properties"]["target_range"]["additionalProperties"] = _PAIR
    rules = []
    for name, kind in BUILT_IN.items():
        tables.update((term := kind.model_json_schema()).pop("$defs", {}))
        term["properties"] |= {key: _for_each(_NUMBER) for key in ("offset", "scale")}
        rules.append({"if": {"properties": {"term": {"const": name}}}, "then": term})
    # The names are offered and not required, since a plugin may add its own.
    named = {"term": {"anyOf": [{"enum": list(BUILT_IN)}, {"type": "string"}]}}
    terms = tables["ObservationSettings"]["properties"]["terms"]
    terms["items"] = {"properties": named, "required": ["term"], "allOf": rules}
    return _finished(schema, "policy", policy.FORMAT)


def _for_each(value: Schema) -> Schema:
    table = {"type": "object", "additionalProperties": value}
    return {"anyOf": [value, {"type": "array", "items": value}, table]}


def _finished(schema: Schema, name: str, newest_format: int) -> Schema:
    schema["properties"]["format"] = {"type": "integer", "minimum": 1, "maximum": newest_format}
    schema["required"].append("format")
    meanings = tomllib.loads(files("reflexarc.models").joinpath("meanings.toml").read_text("utf-8"))
    tidy: Schema = _tidied(schema, meanings[name])
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": f"{name}.toml", **tidy}


def _tidied(node: Any, meanings: dict[str, str]) -> Any:
    """TOML has no null, a table knows all its keys, and each key says what it means."""
    if isinstance(node, list):
        return [_tidied(item, meanings) for item in node if item != {"type": "null"}]
    if not isinstance(node, dict):
        return node
    table = node.get("title", "")
    dropped = ("title", "description", "properties")
    tidy = {k: _tidied(v, meanings) for k, v in node.items() if k not in dropped and v is not None}
    if len(tidy.get("anyOf", ())) == 1:
        tidy |= tidy.pop("anyOf")[0]
    if "properties" in node:
        tidy["properties"] = {k: _tidied(v, meanings) for k, v in node["properties"].items()}
    if table and "properties" in node:
        tidy["additionalProperties"] = False
        for key, value in tidy["properties"].items():
            value["description"] = meanings.get(f"{table.lstrip('_')}.{key}") or meanings[key]
    return tidy

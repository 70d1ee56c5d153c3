//! The hashes by which a call is recognised when it comes again.

use mcpfence_core::identity::SessionInfo;
use mcpfence_core::judge::{Call, CallKind};

/// The arguments as the approver sees them.
pub(super) fn arguments(call: &Call<'_>) -> String {
    let mut arguments = Vec::new();
    match call.args {
        // The rest of a resource's request is such as a progress token, which is new each time.
        _ if call.kind == CallKind::Resource => {
            arguments = serde_json::json!({"uri": call.name}).to_string().into();
        }
        Some(args) => args.canonical(&mut arguments),
        None => arguments.extend(b"{}"),
    }
    String::from_utf8_lossy(&arguments).into_owned()
}

/// By which a retry of this call to this instance is known.
pub(crate) fn for_instance(info: &SessionInfo, call: &Call<'_>) -> String {
    for_server(info.instance_id(), call, &arguments(call))
}

/// The same for a call to any server, however a hop has spelt it and whatever id it gave it.
pub(crate) fn content_hash(call: &Call<'_>) -> blake3::Hash {
    let length = call.name.len().to_string();
    let parts = [call.method, " ", &length, " ", call.name, &arguments(call)];
    blake3::hash(parts.concat().as_bytes())
}

/// `server` is an instance's id. In version 0.1.0, which had no instances, it was a name.
pub(super) fn for_server(server: &str, call: &Call<'_>, arguments: &str) -> String {
    let identity = serde_json::json!([server, call.method, call.name, arguments]);
    blake3::hash(identity.to_string().as_bytes()).to_string()
}

//! A server on the official Rust SDK, whose tool `copy` does its work on tokio's thread pool.

use anyhow::Result;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, RoleServer};
use rmcp::{ErrorData, ServerHandler, ServiceExt};
use serde_json::json;
use tokio::io::{stdin, stdout};

struct Copier;

impl ServerHandler for Copier {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = json!(request.arguments);
        let path = |name: &str| arguments[name].as_str().unwrap_or_default();
        let result = match tokio::fs::copy(path("from"), path("to")).await {
            Ok(bytes) => CallToolResult::structured(json!({"bytes": bytes})),
            Err(error) => CallToolResult::structured_error(json!({"error": error.to_string()})),
        };
        Ok(result.into())
    }
}

pub async fn run() -> Result<()> {
    Copier.serve((stdin(), stdout())).await?.waiting().await?;
    Ok(())
}

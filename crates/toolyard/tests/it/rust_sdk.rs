//! The official Rust SDK, as a real client and a real server.

use std::convert::Infallible;
use std::sync::Arc;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
    PaginatedRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig, Tool, object,
};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RequestContext};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpClientTransport, StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use tokio::net::TcpListener;
use toolyard_testkit::{json, within};

use crate::support::*;

struct Greeter;

impl ServerHandler for Greeter {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let schema = object(
            json!({"type": "object", "properties": {"who": {"type": "string", "x-mcp-header": "Who"}}}),
        );
        Ok(ListToolsResult::with_all_items(vec![Tool::new("greet", "Says hello", schema)]))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let greeting = format!("hello {}", request.arguments.unwrap()["who"].as_str().unwrap());
        Ok(CallToolResult::success(vec![ContentBlock::text(greeting)]).into())
    }
}

async fn serve_greeter() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    let sessions = Arc::new(LocalSessionManager::default());
    let greeter = StreamableHttpService::new(|| Ok(Greeter), sessions, StreamableHttpServerConfig::default());
    let service = service_fn(move |request| {
        let greeter = greeter.clone();
        async move { Ok::<_, Infallible>(greeter.handle(request).await) }
    });
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service.clone()));
        }
    });
    url
}

#[tokio::test]
async fn its_client_calls_its_server_between_any_two_eras() {
    let url = serve_greeter().await;
    let servers =
        json!({"legacy": {"url": url, "protocol": "legacy"}, "modern": {"url": url, "protocol": "modern"}});
    let yard = serve(json!({"mcp_servers": servers})).await;
    let discover = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    for lifecycle in [ClientLifecycleMode::Initialize, discover] {
        let config =
            StreamableHttpClientTransportConfig::with_uri(yard.url("/mcp")).auth_header(yard.master_key());
        let transport = StreamableHttpClientTransport::from_config(config);
        within("the SDK's client", async {
            let client = ().serve_with_lifecycle(transport, lifecycle).await.unwrap();
            let tools = client.list_all_tools().await.unwrap();
            assert_eq!(
                tools.iter().map(|tool| &tool.name).collect::<Vec<_>>(),
                ["legacy-greet", "modern-greet"]
            );
            for tool in tools {
                let call =
                    CallToolRequestParams::new(tool.name).with_arguments(object(json!({"who": "Zoë"})));
                assert_eq!(client.call_tool(call).await.unwrap().content, [ContentBlock::text("hello Zoë")]);
            }
            client.cancel().await.unwrap();
        })
        .await;
    }
}

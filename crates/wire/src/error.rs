//! The JSON-RPC error object, and the codes that MCP gives a meaning.

use crate::{Json, Object};

/// Error codes of JSON-RPC and MCP.
pub mod code {
    pub const PARSE_ERROR: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const METHOD_NOT_FOUND: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL_ERROR: i64 = -32603;
    /// Legacy only; modern peers use [`INVALID_PARAMS`].
    pub const RESOURCE_NOT_FOUND: i64 = -32002;
    pub const HEADER_MISMATCH: i64 = -32020;
    pub const MISSING_CLIENT_CAPABILITY: i64 = -32021;
    pub const UNSUPPORTED_VERSION: i64 = -32022;
    /// Legacy only; modern peers answer `input_required`.
    pub const URL_ELICITATION_REQUIRED: i64 = -32042;
}

/// The `error` member of a response.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message} (code {code})")]
pub struct RpcError {
    pub code: i64,
    pub message: String,
    pub data: Option<Json>,
}

impl RpcError {
    pub fn new(code: i64, message: impl Into<String>) -> RpcError {
        RpcError { code, message: message.into(), data: None }
    }

    pub fn invalid_request(message: impl Into<String>) -> RpcError {
        RpcError::new(code::INVALID_REQUEST, message)
    }

    pub fn invalid_params(message: impl Into<String>) -> RpcError {
        RpcError::new(code::INVALID_PARAMS, message)
    }

    pub fn internal(message: impl Into<String>) -> RpcError {
        RpcError::new(code::INTERNAL_ERROR, message)
    }

    pub fn method_not_found(method: &str) -> RpcError {
        RpcError::new(code::METHOD_NOT_FOUND, format!("Method not found: {method:.200}"))
    }

    #[must_use]
    pub fn with_data(self, data: impl Into<Json>) -> RpcError {
        RpcError { data: Some(data.into()), ..self }
    }

    /// Reads whatever a peer put in `error`. Bare text, a quoted code and missing members all occur.
    #[doc(hidden)]
    pub fn from_json(error: &Json) -> RpcError {
        let text = |value: &Json| value.as_str().map_or_else(|| value.to_string(), String::from);
        let Some(object) = error.as_object() else { return RpcError::internal(text(error)) };
        let number = |code: &Json| code.as_i64().or_else(|| code.as_str()?.parse().ok());
        RpcError {
            code: object.get("code").and_then(number).unwrap_or(code::INTERNAL_ERROR),
            message: object.present("message").map_or_else(|| "an error with no message".into(), text),
            data: object.get("data").cloned(),
        }
    }

    #[doc(hidden)]
    pub fn to_json(&self) -> Json {
        let mut object = Object::new().with("code", self.code).with("message", self.message.as_str());
        if let Some(data) = &self.data {
            object.set("data", data.clone());
        }
        object.into()
    }
}

//! Why a request is refused, and what would change that.

use crate::{PrincipalId, Role};

/// The rule that refused a request, and whose rule it is.
///
/// It leaves out the server and the tool, which the asker knows, so that filtering a listing allocates nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("The key is not known")]
    UnknownKey,
    #[error("Access is refused: {} is blocked", .0.described())]
    Blocked(PrincipalId),
    #[error("Access is refused: {} has expired", .0.described())]
    Expired(PrincipalId),
    #[error("Access is refused: the key belongs to {}, which does not exist", .0.described())]
    Missing(PrincipalId),
    #[error("Access is refused: the run has ended")]
    RunEnded,
    #[error("Access is refused: the sign-in has expired, or the settings for signing in have changed")]
    SignedOut,

    #[error("This route is not allowed by the key's `{setting}`")]
    Route { setting: &'static str },
    #[error("This route is not allowed without a key")]
    KeyRequired,
    #[error("This route is not allowed with a run's token")]
    RunToken,
    #[error("Changes are not allowed to the read-only role `{}`", .0.name())]
    ReadOnly(Role),

    #[error("This server is not allowed: it does not exist")]
    UnknownServer,
    #[error("This server is not allowed: the key has `no-mcp-servers`")]
    NoServers,
    #[error("This server is not allowed: it is not granted to {}", .0.described())]
    ServerNotGranted(PrincipalId),
    #[error("This server is not allowed: {} has no grant of its own, and `{setting}` is on", .of.described())]
    GrantRequired { of: PrincipalId, setting: &'static str },
    #[error("This server is not allowed from outside the internal networks")]
    PrivateServer,
    #[error("This is not allowed here: it is outside what the request's path or `x-mcp-servers` selects")]
    OutOfScope,
    #[error("This is not allowed by the run's `object_permission`")]
    OutsideRun,

    #[error("This tool is not allowed by the server's `{setting}`")]
    ToolFiltered { setting: &'static str },
    #[error("This tool is not allowed: it is not among the tools granted to {}", .0.described())]
    ToolNotGranted(PrincipalId),
    #[error("This tool is not allowed: it is in the `blocked_tools` of {}", .0.described())]
    ToolBlocked(PrincipalId),
    #[error("This tool is not allowed: {} has a toolset or access group that does not exist", .0.described())]
    BrokenGrant(PrincipalId),
    #[error("The argument `{name}` is not allowed by the server's `allowed_params`")]
    Argument { name: String },
    #[error("The argument `{name}` is not allowed: the server's `curate` fixes or hides it")]
    ReservedArgument { name: String },
    /// `of` is `None` for a run's constraint.
    #[error(
        "These arguments are not allowed by the `mcp_tool_constraints` of {}: {why}",
        .of.as_ref().map_or("the run".to_owned(), |id| id.described().to_string())
    )]
    Constraint { of: Option<PrincipalId>, why: Box<str> },
    #[error("This tool is withheld: it {} since its server was pinned", if *.is_new { "was added" } else { "has changed" })]
    Withheld { is_new: bool },

    #[error("This is not allowed: the server's `{setting}` is off")]
    SwitchedOff { setting: &'static str },
    #[error("Prompts and resources are not allowed: {} is granted only tools of this server", .0.described())]
    ToolsOnly(PrincipalId),
}

impl Denial {
    /// Whether the key itself is not accepted (HTTP 401), rather than something that it asked for (403).
    pub fn is_unauthenticated(&self) -> bool {
        matches!(
            self,
            Denial::UnknownKey
                | Denial::Blocked(_)
                | Denial::Expired(_)
                | Denial::Missing(_)
                | Denial::RunEnded
                | Denial::SignedOut
        )
    }

    /// The principal whose settings decided, if it was a principal's.
    pub fn principal(&self) -> Option<&PrincipalId> {
        match self {
            Denial::Blocked(id)
            | Denial::Expired(id)
            | Denial::Missing(id)
            | Denial::ServerNotGranted(id)
            | Denial::GrantRequired { of: id, .. }
            | Denial::ToolNotGranted(id)
            | Denial::ToolBlocked(id)
            | Denial::BrokenGrant(id)
            | Denial::Constraint { of: Some(id), .. }
            | Denial::ToolsOnly(id) => Some(id),
            _ => None,
        }
    }

    pub fn remedy(&self) -> &'static str {
        match self {
            Denial::UnknownKey => "Check the key, or ask an admin for a new one",
            Denial::Blocked(_) => "Ask an admin to unblock it",
            Denial::Expired(_) => "Use a current key, or ask an admin to extend this one",
            Denial::Missing(_) => "Ask an admin to create it, or to move the key",
            Denial::RunEnded => "Start a new run",
            Denial::SignedOut => "Sign in again",
            Denial::RunToken => "Use the key that started the run",
            Denial::OutsideRun => "Start a run that is granted it",
            Denial::Route { .. } => "Use another key, or ask an admin to allow the route",
            Denial::KeyRequired => "Send a key in the `Authorization` header",
            Denial::ReadOnly(_) => "Use a key whose role may make changes",
            Denial::UnknownServer => "Check the server's id or name",
            Denial::NoServers => "Ask an admin to replace `no-mcp-servers` in the key's `mcp_servers`",
            Denial::ServerNotGranted(_) | Denial::GrantRequired { .. } => {
                "Ask an admin to add the server to its `object_permission.mcp_servers`"
            }
            Denial::PrivateServer => {
                "Call from an internal network, or ask an admin to set `available_on_public_internet`"
            }
            Denial::OutOfScope => "Use `/mcp` without `x-mcp-servers`, or select the server there",
            Denial::ToolFiltered { .. } | Denial::SwitchedOff { .. } => {
                "Ask an admin to change that setting of the server"
            }
            Denial::ToolNotGranted(_) => "Ask an admin to add the tool to its `mcp_tool_permissions`",
            Denial::ToolBlocked(_) => "Ask an admin to take the tool out of `blocked_tools`",
            Denial::BrokenGrant(_) => "Ask an admin to correct its `mcp_toolsets` and `access_group_ids`",
            Denial::Argument { .. } => {
                "Leave the argument out, or ask an admin to add it to `allowed_params`"
            }
            Denial::ReservedArgument { .. } => "Leave the argument out",
            Denial::Constraint { .. } => "Give arguments that fit, or ask an admin to change the constraint",
            Denial::Withheld { .. } => {
                "Ask an admin to review it with `toolyard server diff`, and accept it with `toolyard server pin`"
            }
            Denial::ToolsOnly(_) => "Ask an admin to set `mcp_resources: true` in its `object_permission`",
        }
    }
}

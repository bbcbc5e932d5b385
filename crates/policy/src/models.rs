//! Which of a tenant's models a caller may start a run with.

use crate::{Names, Principal, PrincipalId, Standing, glob};

/// LiteLLM's words for a list that limits nothing by itself.
const UNLIMITED: [&str; 2] = ["all-proxy-models", "all-team-models"];

impl Principal {
    pub(crate) fn model_limit(&self) -> Option<&Names> {
        let models = &self.models;
        (!models.is_empty() && !UNLIMITED.iter().any(|word| models.contains(word))).then_some(models)
    }
}

impl<'a> Standing<'a> {
    /// The principal whose `models` list has none of the names of a model. As in LiteLLM, a user's list does not
    /// bind the keys of a team.
    pub fn withholds_model(&self, names: &[&str]) -> Option<&'a PrincipalId> {
        let binds = |it: &&Principal| self.chain.team.is_none() || !matches!(it.id, PrincipalId::User(_));
        let has = |list: &Names| list.iter().any(|entry| names.iter().any(|name| glob::matches(entry, name)));
        self.principals()
            .filter(binds)
            .find(|it| it.model_limit().is_some_and(|list| !has(list)))
            .map(|it| &it.id)
    }
}

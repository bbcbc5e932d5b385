//! Which of a tenant's models a caller may start a run with.

use crate::{Names, Principal, PrincipalId, Standing, glob};

/// LiteLLM's words for a list that limits nothing by itself.
const UNLIMITED: [&str; 2] = ["all-proxy-models", "all-team-models"];

impl Principal {
    fn model_limit(&self) -> Option<&Names> {
        let models = &self.models;
        (!models.is_empty() && !UNLIMITED.iter().any(|word| models.contains(word))).then_some(models)
    }
}

/// The lists that bind whoever these principals make up. As in LiteLLM, a user's does not bind the keys of a team.
pub(crate) fn model_limits<'a>(
    chain: &[&'a Principal],
) -> impl Iterator<Item = (&'a PrincipalId, &'a Names)> {
    let is_in_team = chain.iter().any(|it| matches!(it.id, PrincipalId::Team(_)));
    let binding =
        chain.iter().copied().filter(move |it| !is_in_team || !matches!(it.id, PrincipalId::User(_)));
    binding.filter_map(|it| Some((&it.id, it.model_limit()?)))
}

impl<'a> Standing<'a> {
    /// The principal whose `models` list has none of the names of a model.
    pub fn withholds_model(&self, names: &[&str]) -> Option<&'a PrincipalId> {
        let has = |list: &Names| list.iter().any(|entry| names.iter().any(|name| glob::matches(entry, name)));
        let chain: Vec<_> = self.principals().collect();
        model_limits(&chain).find(|(_, list)| !has(list)).map(|(id, _)| id)
    }
}

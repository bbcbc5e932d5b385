//! One listing of one server, named and made ready for clients of either era.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::OnceLock;

use toolyard_policy::{Denial, Schema};
use toolyard_upstream::{ListKind, Listing};
use toolyard_wire::routing::MirroredParam;
use toolyard_wire::{Era, Json, Object, adapt};

use super::{Utility, curate, portable, suspicion};
use crate::Server;
use crate::pin::withholding;
use crate::search::{Index, Text};

const MOST_WARNINGS: usize = 20;

pub(crate) struct Offers {
    kind: ListKind,
    digest: [u8; 32],
    utilities: Vec<Utility>,
    items: Vec<Offer>,
    /// Made by the first search.
    index: OnceLock<Index>,
    /// Both the usual and the spare names.
    by_name: HashMap<Box<str>, usize>,
    /// By the names without a prefix.
    by_own_name: HashMap<Box<str>, usize>,
    /// The tools that differ from their pins. They are not among the items, so nothing can list, find or call them.
    pub(crate) withheld: Vec<Withheld>,
    /// What was left out or mended, for the operator.
    pub(crate) warnings: Vec<String>,
}

pub(crate) struct Withheld {
    pub(crate) own_name: String,
    pub(crate) denial: Denial,
}

/// A tool, prompt, resource or template. For the last two, "name" here means the URI.
pub(crate) struct Offer {
    pub(crate) own_name: Box<str>,
    /// Its own name, unless the operator gave it another.
    pub(crate) bare_name: Box<str>,
    pub(crate) name: Box<str>,
    pub(crate) spare_name: Box<str>,
    /// Under `bare_name`, for each era.
    own: [Json; 2],
    /// Under `name`, for each era.
    named: [Json; 2],
    /// Differs between any two definitions, for telling whether a caller's list has changed.
    pub(crate) fingerprint: u64,
    pub(crate) mirrored: Vec<MirroredParam>,
    pub(crate) read_only: bool,
    /// It is meant for the page of an app to call, and not for a model.
    pub(crate) app_only: bool,
    /// Set where the tool is the gateway's own work.
    pub(crate) utility: Option<Utility>,
    /// The input schema before it was made portable, which loses some of its meaning.
    exact_schema: Option<Json>,
    /// Made by the first call that is validated.
    compiled_schema: OnceLock<Result<Box<Schema>, String>>,
    /// The `ui://` resource that shows this tool.
    pub(crate) page: Option<Box<str>>,
}

impl Offers {
    pub(crate) fn new(server: &Server, kind: ListKind, listing: &Listing, utilities: Vec<Utility>) -> Offers {
        let (items, index, by_name, by_own_name, withheld, warnings) = Default::default();
        let digest = listing.digest;
        let mut offers =
            Offers { kind, digest, utilities, items, index, by_name, by_own_name, withheld, warnings };
        if listing.cut_short {
            offers.warn("the list is cut short; raise `limits.pages` or `limits.message_bytes`".to_owned());
        }
        let mut named = Vec::new();
        for item in &listing.items {
            let Some(own_name) = item.member(kind.key()).and_then(|name| name.as_str().map(String::from))
            else {
                continue;
            };
            if kind != ListKind::Tools || offers.admits(server, &own_name, item) {
                let bare = bare_name(server, kind, &own_name);
                let name = if names_are_uris(kind) { own_name.clone() } else { server.namer.name(bare) };
                named.push((item, own_name, name));
            }
        }
        if kind == ListKind::Tools {
            curate::mistakes(server, listing).into_iter().for_each(|mistake| offers.warn(mistake));
        }

        // Where two names become one, the one that needed no change keeps it.
        let mut claims: HashMap<String, usize> = HashMap::new();
        named.iter().for_each(|(.., name)| *claims.entry(name.clone()).or_default() += 1);
        for (_, own_name, name) in &mut named {
            let bare = bare_name(server, kind, own_name);
            if claims[name] > 1 && name.strip_prefix(server.namer.prefix()) != Some(bare) {
                *name = server.namer.spare_name(bare);
            }
        }
        let mut mended = Vec::new();
        for (item, own_name, name) in named {
            match Offer::new(server, kind, item, &own_name, name) {
                Ok(offer) => {
                    let is_reshaped = || curate::reserves_arguments(server, &own_name);
                    if kind == ListKind::Tools
                        && offer.own(Era::Modern).member("inputSchema") != item.member("inputSchema")
                        && !is_reshaped()
                    {
                        mended.push(own_name);
                    }
                    offers.push(offer);
                }
                Err(why) => offers.warn(format!("tool `{own_name:.100}` is left out: {why}")),
            }
        }
        // Last, so that they crowd out no graver warning.
        mended
            .iter()
            .for_each(|name| offers.warn(format!("the inputSchema of tool `{name:.100}` was mended")));
        offers.add_utilities(server);
        offers
    }

    /// Whether a tool may be offered at all. Notes what the operator should know of it either way.
    fn admits(&mut self, server: &Server, own_name: &str, tool: &Json) -> bool {
        let rules = &server.config().rules;
        let shown = crate::reveal(&format!("{own_name:.100}"));
        if let Some(found) = suspicion::scan(tool) {
            self.warn(format!("the {} of tool `{shown}` is suspect {found}", found.member));
        }
        if let Err(denial) = server.pinning.admits(server.config(), own_name, tool) {
            self.withheld.push(Withheld { own_name: own_name.to_owned(), denial });
            return false;
        }
        let is_displaced = rules.own_name(own_name) != own_name;
        if is_displaced {
            self.warn(format!("tool `{shown}` is left out: `curate` gives its name to another"));
        }
        !is_displaced
    }

    /// A tool of the server's own keeps its name.
    fn add_utilities(&mut self, server: &Server) {
        for utility in self.utilities.clone() {
            let (name, item) = (server.namer.name(utility.name()), utility.definition(server.handle()));
            if self.own_named(utility.name()).is_none()
                && self.named(&name).is_none()
                && let Ok(offer) = Offer::new(server, self.kind, &item, utility.name(), name)
            {
                self.push(Offer { utility: Some(utility), ..offer });
            }
        }
    }

    fn push(&mut self, offer: Offer) {
        let at = self.items.len();
        self.by_name.insert(offer.name.clone(), at);
        self.by_name.entry(offer.spare_name.clone()).or_insert(at);
        self.by_own_name.insert(offer.bare_name.clone(), at);
        self.items.push(offer);
    }

    fn warn(&mut self, warning: String) {
        if self.warnings.len() < MOST_WARNINGS {
            self.warnings.push(warning);
        }
    }

    /// The withheld tools, but for those that the server's own filters refuse anyway.
    pub(crate) fn awaiting_review(&self, server: &Server) -> Vec<String> {
        let offered =
            self.withheld.iter().filter(|tool| server.config().rules.offers(&tool.own_name).is_ok());
        offered.map(|tool| tool.own_name.clone()).collect()
    }

    /// The warnings, led by one for all that is withheld.
    pub(crate) fn all_warnings(&self, server: &Server) -> Vec<String> {
        withholding(&self.awaiting_review(server)).into_iter().chain(self.warnings.clone()).collect()
    }

    pub(crate) fn is_from(&self, kind: ListKind, listing: &Listing) -> bool {
        self.kind == kind && self.digest == listing.digest
    }

    pub(crate) fn is_of(&self, kind: ListKind, listing: &Listing, utilities: &[Utility]) -> bool {
        self.is_from(kind, listing) && self.utilities == utilities
    }

    /// The words of each offer: its server's name, its own, its title and its description.
    pub(crate) fn index(&self, server: &Server) -> &Index {
        fn text<'a>(owner: &'a str, offer: &'a Offer) -> Text<'a> {
            let item = offer.own(Era::Modern).as_object().unwrap_or_default();
            let [title, description] = ["title", "description"].map(|key| item.str(key).unwrap_or_default());
            Text { owner, name: &offer.bare_name, about: [title, description].join(" ") }
        }
        self.index.get_or_init(|| Index::new(self.items.iter().map(|offer| text(server.handle(), offer))))
    }

    pub(crate) fn iter(&self) -> std::slice::Iter<'_, Offer> {
        self.items.iter()
    }

    pub(crate) fn at(&self, index: usize) -> &Offer {
        &self.items[index]
    }

    pub(crate) fn named(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn own_named(&self, own_name: &str) -> Option<usize> {
        self.by_own_name.get(own_name).copied()
    }
}

impl Offer {
    fn new(
        server: &Server,
        kind: ListKind,
        item: &Json,
        own_name: &str,
        name: String,
    ) -> Result<Offer, adapt::Unfit> {
        let mut listed = item.as_object().unwrap_or_default();
        let config = server.config();
        if kind == ListKind::Tools {
            curate::present(server, own_name, &mut listed);
        } else {
            adapt::listed_item(&mut listed);
        }
        let label = if names_are_uris(kind) {
            let label = listed.str("name").map_or_else(|| own_name.to_owned(), String::from);
            if listed.str("name").is_none() {
                listed.set("name", label.as_str());
            }
            format!("{}{label}", server.namer.prefix())
        } else {
            name.clone()
        };
        let (mut legacy, mut modern, mut mirrored) = (listed.clone(), listed, Vec::new());
        if kind == ListKind::Tools {
            adapt::tool(&mut legacy, Era::Legacy)?;
            mirrored = adapt::tool(&mut modern, Era::Modern)?;
            // Only now, since a fixed argument is mirrored in its header like any other.
            [&mut legacy, &mut modern]
                .into_iter()
                .for_each(|tool| curate::hide_arguments(server, own_name, tool));
        }
        let bare_name = bare_name(server, kind, own_name);
        let is_made_portable = kind == ListKind::Tools && config.portable_schemas;
        let exact_schema = modern.get("inputSchema").filter(|_| is_made_portable).cloned();
        for tool in [&mut legacy, &mut modern].into_iter().filter(|_| is_made_portable) {
            tool.edit_values(|key, schema| (key == "inputSchema").then(|| portable::mend(schema)));
        }
        let for_each_era = |render: &dyn Fn(&Object) -> Json| {
            let first = render(&legacy);
            [first.clone(), if legacy == modern { first } else { render(&modern) }]
        };
        let hint = modern.object("annotations").and_then(|notes| notes.get("readOnlyHint")?.as_bool());
        let spare_name = if names_are_uris(kind) {
            server.namer.spare_uri(own_name)
        } else {
            server.namer.spare_name(bare_name)
        };
        let named = for_each_era(&|item| item.clone().with("name", label.as_str()).into());
        Ok(Offer {
            fingerprint: BuildHasherDefault::<DefaultHasher>::new().hash_one(&named),
            own: for_each_era(&Object::to_json),
            named,
            own_name: own_name.into(),
            bare_name: bare_name.into(),
            name: name.into(),
            spare_name: spare_name.into(),
            mirrored,
            read_only: hint == Some(true),
            app_only: is_app_only(&modern),
            utility: None,
            exact_schema,
            compiled_schema: OnceLock::new(),
            page: page_of(&modern).map(Into::into),
        })
    }

    pub(crate) fn input_schema(&self) -> Json {
        let listed = || self.own(Era::Modern).member("inputSchema");
        self.exact_schema.clone().or_else(listed).unwrap_or(Json::TRUE)
    }

    /// The error says why arguments cannot be checked against it.
    pub(crate) fn compiled_schema(&self) -> Result<&Schema, &String> {
        let compile = || {
            let source = self.input_schema().decode().map_err(|_| "it cannot be read")?;
            Schema::new(source).map(Box::new)
        };
        self.compiled_schema.get_or_init(compile).as_deref()
    }

    pub(crate) fn own(&self, era: Era) -> &Json {
        &self.own[era as usize]
    }

    pub(crate) fn named(&self, era: Era) -> &Json {
        &self.named[era as usize]
    }
}

fn bare_name<'a>(server: &'a Server, kind: ListKind, own_name: &'a str) -> &'a str {
    if kind == ListKind::Tools { server.config().rules.bare_name(own_name) } else { own_name }
}

pub(crate) fn names_are_uris(kind: ListKind) -> bool {
    matches!(kind, ListKind::Resources | ListKind::ResourceTemplates)
}

fn is_app_only(tool: &Object) -> bool {
    let visibility = tool.get("_meta").and_then(|meta| meta.member("ui")?.member("visibility")?.as_array());
    visibility.is_some_and(|to| to.iter().all(|whom| whom.as_str().as_deref() != Some("model")))
}

const OLD_PAGE_KEY: &str = "ui/resourceUri";

fn page_of(tool: &Object) -> Option<String> {
    let meta = tool.object("_meta")?;
    let uri =
        meta.get("ui").and_then(|ui| ui.member("resourceUri")).or_else(|| meta.get(OLD_PAGE_KEY).cloned())?;
    uri.as_str().filter(|uri| uri.starts_with("ui://")).map(String::from)
}

/// Points a tool at its page under another URI.
pub(crate) fn move_page(tool: &mut Object, uri: &str) {
    let replace = |holder: &mut Object, key: &'static str| {
        if holder.get(key).is_some() {
            holder.set(key, uri);
        }
    };
    adapt::edit_member(tool, "_meta", |meta| {
        adapt::edit_member(meta, "ui", |ui| replace(ui, "resourceUri"));
        replace(meta, OLD_PAGE_KEY);
    });
}

//! From files to a whole configuration.

use std::collections::HashMap;
use std::path::PathBuf;

use toolyard_policy::TenantId;

use crate::files::{self, File};
use crate::read::{Field, Notes, Reader, Unknown};
use crate::source::Dialect;
use crate::tenant::Draft;
use crate::variables::{Variables, read_env_file};
use crate::{Diagnostic, Environment, Settings, Tenant, home, jwt, keys, profiles};

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub settings: Settings,
    /// `default` is always there, and first.
    pub tenants: Vec<Tenant>,
    pub diagnostics: Vec<Diagnostic>,
    /// The config files, env files, private keys and folders of profiles that exist, as absolute paths. No
    /// walled child may read them.
    pub private_paths: Vec<PathBuf>,
}

/// Reads and merges `files`, of which there may be none. A folder is taken as a Hermes home.
///
/// Fails only where nothing is safe to use: a file cannot be parsed, or a setting of the process is wrong.
/// Faults in a server, a key or another tenant are in [`Config::diagnostics`].
pub fn load(files: &[PathBuf], env: &Environment) -> Result<Config, Diagnostic> {
    let notes = &Notes::default();
    let (files, env) = files::open(files, env, notes)?;
    read(&files, &env, notes)
}

pub(crate) fn read(files: &[File], env: &Environment, notes: &Notes) -> Result<Config, Diagnostic> {
    let speaks = |dialect| files.iter().any(|file| file.source.dialect == dialect);
    let root = |file| File::root(file, notes);

    let mut settings = Settings::default();
    let mut tops: Vec<_> = notes.watch(|| files.iter().map(|file| root(file).section()).collect())?;
    notes.watch(|| tops.iter_mut().for_each(|top| settings.read(top)))?;
    settings.read_environment(env, speaks(Dialect::LiteLlm))?;

    let mut drafts = Drafts::new(&settings);
    let (mut entries, mut declared, mut folders) = (Vec::new(), Vec::new(), Vec::new());
    notes.watch(|| {
        for (file, mut top) in files.iter().zip(tops) {
            top.skip(&["include", "environment_variables", "env_file"]);
            declared.extend(top.get("tenants").inspect(Field::require_map));
            folders
                .extend(top.read("profiles_dir", |field| Some(profiles::list(&field.file_path()?, field))));
            if file.source.dialect == Dialect::Hermes {
                folders.push(profiles::of_home(&top.field));
            }
            top.field = top.field.with_variables(&file.tenant_variables);
            drafts.of(TenantId::default()).read_jwt(&mut top);
            entries.push(drafts.of(TenantId::default()).read_settings(&mut top));
            top.finish(if file.source.dialect == Dialect::Toolyard {
                Unknown::Suspect
            } else {
                Unknown::Foreign
            });
        }
    })?;

    for (file, entries) in files.iter().zip(&entries) {
        let draft = drafts.of(TenantId::default());
        draft.read_entries(entries, &settings, false);
        if file.source.dialect == Dialect::Hermes {
            profiles::add_admin_key(draft, &file.source.folder, &file.tenant_variables, notes);
        }
    }
    for (mark, name, part) in declared.iter().flat_map(Field::marked_members) {
        match TenantId::new(name) {
            Ok(id) => read_declared(&part, drafts.of(id), &settings, mark),
            Err(rule) => {
                // Read only so that its files stay private.
                let before = notes.mark();
                read_declared(&part, &mut Draft::new(TenantId::default(), &settings), &settings, mark);
                notes.forget_since(before);
                part.error("is not served as a tenant", rule.to_string());
            }
        }
    }
    for (id, folder) in folders.into_iter().flatten() {
        let draft = drafts.of(id);
        if let Err(fault) = profiles::read(&folder, draft, &settings, env.home(), notes) {
            draft.stop(&fault);
            notes.add(fault);
        }
    }

    let mut tenants = drafts.finish(notes);
    if speaks(Dialect::Hermes)
        && env.get("HERMES_SAFE_MODE").is_some_and(|on| crate::read::truth(on) != Some(false))
    {
        tenants.iter_mut().flat_map(|tenant| &mut tenant.servers).for_each(|server| server.enabled = false);
        notes.add(
            Diagnostic::warning("is set, so every server is disabled", "unset it").about("HERMES_SAFE_MODE"),
        );
    }
    let mut private_paths = notes.private_paths.take();
    private_paths.sort();
    private_paths.dedup();
    private_paths.retain(|path| path.exists());
    for file in files.iter().filter(|file| file.source.dialect == Dialect::Hermes) {
        home::close(&file.source.folder, &mut tenants, &private_paths);
    }
    let mut diagnostics = notes.diagnostics.take();
    diagnostics.sort_by(|a, b| (&a.file, a.line, &a.field).cmp(&(&b.file, b.line, &b.field)));
    diagnostics.dedup();
    Ok(Config { settings, tenants, diagnostics, private_paths })
}

impl File {
    fn root<'a>(&'a self, notes: &'a Notes) -> Field<'a> {
        Reader { source: &self.source, variables: Some(&self.variables), notes }.root()
    }
}

/// One entry under `tenants`. The operator's variables may name its env file, and nothing else in it.
fn read_declared(part: &Field<'_>, draft: &mut Draft, settings: &Settings, mark: usize) {
    let notes = part.reader.notes;
    let mut variables = Variables {
        values: Environment::default(),
        whence: "in a file, and name that as this tenant's `env_file`".to_owned(),
    };
    let mut section = part.section();
    if let Some(field) = section.get("env_file")
        && let Some(path) = field.file_path()
    {
        notes.keep_private(&path);
        variables.whence = format!("in {}", path.display());
        match read_env_file(&path) {
            Ok(values) => variables.values = values.into_iter().collect(),
            Err(fault) => field.relay(&fault),
        }
    }
    section.field = part.with_variables(&variables);
    section.get("quotas").inspect(|quotas| draft.tenant.quotas.read(quotas));
    for field in section.all(Settings::KEYS) {
        field.error("cannot be set for one tenant", "move it to the top of the file");
    }
    draft.read_overrides(&mut section);
    draft.read_jwt(&mut section);
    let entries = draft.read_settings(&mut section);
    section.finish(Unknown::Suspect);
    draft.read_or_stop(&entries, settings, false, notes, mark);
}

/// The tenants in the order in which they first appear.
struct Drafts<'a> {
    settings: &'a Settings,
    all: Vec<Draft>,
    places: HashMap<TenantId, usize>,
}

impl Drafts<'_> {
    fn new(settings: &Settings) -> Drafts<'_> {
        let mut drafts = Drafts { settings, all: Vec::new(), places: HashMap::new() };
        drafts.of(TenantId::default());
        drafts
    }

    fn of(&mut self, id: TenantId) -> &mut Draft {
        let place = *self.places.entry(id).or_insert_with_key(|id| {
            self.all.push(Draft::new(id.clone(), self.settings));
            self.all.len() - 1
        });
        &mut self.all[place]
    }

    fn finish(mut self, notes: &Notes) -> Vec<Tenant> {
        let mut keys: Vec<_> = self.all.iter_mut().map(|draft| &mut draft.keys).collect();
        keys::refuse_shared(&mut keys, self.settings, notes);
        jwt::refuse_shared(&mut self.all, notes);
        self.all.into_iter().map(|draft| draft.finish(notes)).collect()
    }
}

//! The installer's part in a rollout: it runs, promotes or drops each entry's candidate, as the origin says.

use std::ffi::OsStr;

use super::Installer;
use crate::config::VerifiedImage;
use crate::loading::load::Installed;
use crate::loading::origin::PluginOrigin;
use crate::plugin_objects::Role;
use crate::plugins::Staged;

impl<O: PluginOrigin> Installer<O> {
    /// Returns whether a candidate has gone.
    pub(super) fn follow_rollouts(&mut self) -> bool {
        let with_candidate = self.entries.iter().filter(|(_, entry)| entry.candidate.is_some());
        let mut has_dropped = false;
        for name in Vec::from_iter(with_candidate.map(|(name, _)| name.clone())) {
            let Some(mut entry) = self.entries.remove(&name) else { continue };
            let Some(candidate) = entry.candidate.take() else { continue };
            let plugin = candidate.revision.plugin.clone();
            match self.role_of(&name, &candidate) {
                _ if !self.is_trusted(&candidate) => {}
                Role::Stable => match self.start(&name, &mut entry, candidate, "plugin loaded") {
                    Ok(()) => entry.stop_at = None,
                    // Another provider has its name. The load is repeated, and says so.
                    Err(_) => entry.plan_retry(O::RETRY, Default::default()),
                },
                Role::Candidate { .. } => entry.candidate = Some(candidate),
                Role::Unwanted => {}
            }
            has_dropped |= entry.candidate.is_none();
            let both = entry.candidate.as_ref().zip(entry.running.as_ref());
            let staged = both.and_then(|(candidate, running)| self.staged(&name, candidate, running));
            self.loads.destination.plugins.set_candidate(&plugin, &self.provider(&name), staged);
            self.entries.insert(name, entry);
        }
        has_dropped
    }

    pub(super) fn role_of(&self, name: &OsStr, installed: &Installed) -> Role {
        installed.image.as_ref().map_or(Role::Stable, |image| self.loads.origin.role_of(name, image))
    }

    /// A candidate with its plan. None unless its rollout is active, and `running` is the version that it starts from.
    pub(super) fn staged(&self, name: &OsStr, candidate: &Installed, running: &Installed) -> Option<Staged> {
        let Role::Candidate { stable, plan } = self.role_of(name, candidate) else { return None };
        (running.image.as_ref()?.reference.digest == Some(stable)).then_some((candidate.revision.clone(), *plan?))
    }

    /// Whether `image` needs a rollout, and that starts from another version than the one that runs.
    pub(super) fn is_behind(&self, name: &OsStr, running: &Installed, image: &VerifiedImage) -> bool {
        let digest = running.image.as_ref().and_then(|running| running.reference.digest.as_ref());
        matches!(self.loads.origin.role_of(name, image), Role::Candidate { stable, .. } if digest != Some(&stable))
    }

    fn is_trusted(&self, candidate: &Installed) -> bool {
        let policy = self.loads.destination.loader.policy().current();
        candidate.image.as_ref().is_some_and(|image| policy.config.check_image(&self.id.owner, image).is_ok())
    }
}

//! Connects each Chaos Mesh RemoteCluster as a member, and keeps its Helm release.
//! `docs/plugins/remotecluster.md` is its manual.

mod drain;
mod resource;
mod workloads;

use oarlock_chaos_common::{KINDS, MEMBER_LABEL, MEMBERS, REMOTE_CLUSTER, hub_identity_rule};
use oarlock_sdk::helm::Progress;
use oarlock_sdk::prelude::*;
use oarlock_sdk::{ChartSource, Member, Registration};
use resource::{INSTALLED, Placed, READY, RemoteCluster, Status, is_helm_managed, release_namespace};
use workloads::Readiness;

const FINALIZER: &str = "chaos-mesh/remotecluster-controllers";
const ABANDON_ANNOTATION: &str = "oarlock.dev/abandon";

/// The name of both the chart and the release.
const CHAOS_MESH: &str = "chaos-mesh";

struct RemoteClusters;

impl Plugin for RemoteClusters {
    fn manifest() -> Manifest {
        Manifest::new("remotecluster", env!("CARGO_PKG_VERSION"))
            .reconcile(Source::hub(REMOTE_CLUSTER).member_field("metadata.name"))
            .finalizer(FINALIZER)
            .allow(Rule::hub([REMOTE_CLUSTER], [Verb::Patch]))
            .allow(Rule::hub([REMOTE_CLUSTER], [Verb::Patch]).status())
            .allow(Rule::events().namespaces(&["default"]))
            .allow(Rule::members(MEMBERS, workloads::KINDS, [Verb::List]))
            .allow(Rule::hub(KINDS, [Verb::List]))
            .allow(Rule::members(MEMBERS, KINDS, [Verb::List, Verb::Delete]))
            .allow(hub_identity_rule())
            .registry()
            .helm(MEMBERS)
            .chart(CHAOS_MESH, ChartSource::Url("https://charts.chaos-mesh.org/chaos-mesh-{version}.tgz".into()))
    }

    fn reconcile(cx: &Context, request: &Request) -> Result<Action> {
        cx.hub().api_of(REMOTE_CLUSTER).with_finalizer(
            request,
            FINALIZER,
            |remote| Step::new(cx, remote).and_report(Step::converge).map(|()| Action::Done),
            |remote| Step::new(cx, remote.clone()).and_report(Step::remove),
        )
    }
}

export!(RemoteClusters);

/// One reconcile. The status is collected here, and written once at the end.
struct Step<'a> {
    cx: &'a Context,
    api: Api<RemoteCluster>,
    remote: RemoteCluster,
    status: Option<Status>,
}

impl<'a> Step<'a> {
    fn new(cx: &'a Context, remote: RemoteCluster) -> Self {
        Self { cx, api: cx.hub().api_of(REMOTE_CLUSTER), status: remote.status.clone(), remote }
    }

    fn and_report<T>(mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let result = work(&mut self);
        if let Some(error) = result.as_ref().err().filter(|error| !error.is_momentary()) {
            self.tell(&Event::warning(error.reason(), error));
        }
        self.api.status().update(&self.remote, |remote| remote.status = self.status.take())?;
        result.map_err(|error| if error.class() == ErrorClass::Invalid { error.into_terminal() } else { error })
    }

    fn converge(&mut self) -> Result<()> {
        let member = self.connect().inspect_err(|error| self.fail(READY, error))?;
        let readiness = workloads::readiness(&member.cluster(), &release_namespace(&self.remote));
        let is_empty = matches!(readiness, Ok(Readiness::NoWorkloads));
        let installed = if is_helm_managed(&self.remote) {
            // Workloads that have just vanished may mean that somebody uninstalled the release.
            let has_vanished = is_empty && self.reason(READY) != Readiness::NoWorkloads.reason();
            self.install(&member, has_vanished).inspect_err(|error| self.fail(INSTALLED, error))
        } else {
            if readiness.is_ok() {
                self.set(INSTALLED, !is_empty, "ManagedElsewhere");
                self.status.get_or_insert_default().observed_generation = self.remote.metadata.generation;
            }
            Ok(Progress::Done(()))
        };
        match &readiness {
            // The job's result is needed again on the next run, so the reason to ask for it must stay.
            Ok(Readiness::NoWorkloads) if matches!(installed, Ok(Progress::Running)) => {}
            Ok(readiness) => self.set(READY, *readiness == Readiness::Ready, readiness.reason()),
            Err(error) => self.fail(READY, error),
        }
        installed.and(readiness).map(drop)
    }

    /// Registers the member, and returns it if it answers.
    fn connect(&self) -> Result<Member> {
        let (name, secret_ref) = (self.remote.name(), &self.remote.spec.kube_config.secret_ref);
        match self
            .cx
            .register(name, &Registration::new(secret_ref.clone()).label(MEMBER_LABEL.0, MEMBER_LABEL.1).replace())
        {
            Err(error) if error.class() != ErrorClass::AlreadyExists => return Err(error),
            _ => {}
        }
        // Each of these lasts until the member changes, which wakes this key.
        let waiting =
            |reason: &str, message: String| Err(Error::new(ErrorClass::Unavailable, reason, message).into_terminal());
        match self.cx.member(name)? {
            Some(member) if member.secret_ref.as_ref() != Some(secret_ref) => {
                waiting("NameTaken", format!("a member named {name} is already registered with another Secret"))
            }
            Some(member) if member.labels.get(MEMBER_LABEL.0).is_none_or(|value| value != MEMBER_LABEL.1) => waiting(
                "NameTaken",
                format!("a member named {name} is already registered: to share it, label it {MEMBERS}"),
            ),
            Some(member) if member.ready => {
                if !member.message.is_empty() {
                    self.tell(&Event::warning(&member.reason, &member.message));
                }
                Ok(member)
            }
            Some(member) if member.reason != "Connecting" => {
                waiting(&member.reason, format!("cannot reach {name}: {}", member.message))
            }
            _ => Err(Error::new(ErrorClass::Unavailable, "ClusterConnecting", format!("{name} is connecting"))),
        }
    }

    fn install(&mut self, member: &Member, must_check: bool) -> Result<Progress<()>> {
        let wanted = Placed { namespace: self.remote.spec.namespace.clone(), server: member.server.clone() };
        let (placed, generation) = (Placed::of(&self.remote), self.remote.metadata.generation);
        let is_observed = self.status.as_ref().is_some_and(|status| status.observed_generation == generation);
        if is_observed && self.reason(INSTALLED) == INSTALLED && placed.as_ref() == Some(&wanted) && !must_check {
            return Ok(Progress::Done(()));
        }
        if let Some(Placed { server, .. }) =
            placed.as_ref().filter(|placed| !placed.server.is_empty() && placed.server != wanted.server)
        {
            self.tell(&Event::warning(
                "ServerChanged",
                format_args!("if {server} is another cluster, its release is no longer managed"),
            ));
        }
        if placed.as_ref().is_none_or(|placed| placed.namespace != wanted.namespace) {
            if let Some(Placed { namespace, .. }) = placed
                && self.refuse_move_from(member, &namespace)? == Progress::Running
            {
                return Ok(Progress::Running);
            }
            self.place(&Placed { server: String::new(), ..wanted.clone() })?;
        }
        let (release, spec) = (member.cluster().release(&wanted.namespace, CHAOS_MESH), &self.remote.spec);
        let Progress::Done(state) = release.install(CHAOS_MESH, &spec.version, &spec.values()?)? else {
            if matches!(self.reason(INSTALLED), "" | "SecretMissing" | "Unreachable") {
                self.set(INSTALLED, false, "Installing");
            }
            return Ok(Progress::Running);
        };
        self.place(&wanted)?;
        self.tell(&Event::normal(
            INSTALLED,
            format_args!("chart {} is deployed as revision {}", state.version, state.revision),
        ));
        self.set(INSTALLED, true, INSTALLED);
        let status = self.status.get_or_insert_default();
        (status.current_version, status.observed_generation) = (state.app_version, generation);
        Ok(Progress::Done(()))
    }

    /// A second release would fight the first over the chart's cluster-wide objects.
    fn refuse_move_from(&self, member: &Member, namespace: &str) -> Result<Progress<()>> {
        match member.cluster().release(namespace, CHAOS_MESH).inspect() {
            Ok(Progress::Running) => Ok(Progress::Running),
            Ok(Progress::Done(Some(_))) => Err(Error::new(
                ErrorClass::Invalid,
                "NamespaceChanged",
                format!(
                    "the release is in {namespace}: set spec.namespace back, or delete and recreate this RemoteCluster"
                ),
            )),
            Err(error) if error.class() != ErrorClass::Invalid => Err(error),
            // A namespace whose name is not valid holds no release either.
            Ok(Progress::Done(None)) | Err(_) => Ok(Progress::Done(())),
        }
    }

    fn place(&mut self, placed: &Placed) -> Result<()> {
        self.remote = self.api.update(&self.remote, |remote| placed.write_to(remote))?;
        Ok(())
    }

    /// Returns whether the RemoteCluster may go.
    fn remove(&mut self) -> Result<bool> {
        if self.remote.annotation(ABANDON_ANNOTATION) == Some("true") {
            self.tell(&Event::warning("Abandoned", "its release and any experiments are left on the member"));
        } else {
            let escape = format!("deletion waits (to give up, annotate {ABANDON_ANNOTATION}=true)");
            if !self
                .clear_member()
                .inspect_err(|error| self.fail(READY, error))
                .map_err(|error| error.context(escape))?
            {
                return Ok(false);
            }
        }
        match self.cx.unregister(self.remote.name()) {
            // A member that somebody else registered stays.
            Err(error) if error.class() != ErrorClass::NotFound && error.reason() != "NotGranted" => Err(error),
            _ => Ok(true),
        }
    }

    fn clear_member(&mut self) -> Result<bool> {
        let member = match self.connect() {
            // It never reached a cluster, and the one of that name is not its own.
            Err(error) if error.reason() == "NameTaken" && Placed::of(&self.remote).is_none() => return Ok(true),
            other => other?,
        };
        // Only the release's controller can recover a fault, so the experiments go first.
        if let Some(remaining) = drain::drain(self.cx, &member.cluster())? {
            self.set(READY, false, "Draining");
            self.tell(&Event::normal(
                "Draining",
                format_args!("deletion waits for {remaining}; to give up, annotate {ABANDON_ANNOTATION}=true"),
            ));
            return Ok(false);
        }
        if !is_helm_managed(&self.remote) {
            return Ok(true);
        }
        self.set(READY, false, "Uninstalling");
        match member.cluster().release(&release_namespace(&self.remote), CHAOS_MESH).uninstall() {
            Err(error) if error.class() == ErrorClass::Invalid => Ok(true),
            progress => Ok(progress? != Progress::Running),
        }
    }

    fn reason(&self, condition: &str) -> &str {
        self.status.as_ref().map_or("", |status| status.reason(condition))
    }

    fn set(&mut self, condition: &str, holds: bool, reason: &str) {
        self.status.get_or_insert_default().set(condition, holds, reason);
    }

    fn fail(&mut self, condition: &str, error: &Error) {
        if !error.is_momentary() {
            self.set(condition, false, error.reason());
        }
    }

    /// The CRD prunes messages, so details go to Events. One that cannot be written stops nothing.
    fn tell(&self, event: &Event) {
        let _ = self.api.emit(&self.remote, event);
    }
}

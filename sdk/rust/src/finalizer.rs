//! The life cycle of an object that needs clean-up.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Action, Api, Meta, Request, Result};

impl<T: Meta + Serialize + DeserializeOwned + Clone> Api<T> {
    /// Runs `apply` for a live object, after adding the finalizer, and `clean_up` for one that is
    /// being deleted or is no longer selected.
    ///
    /// `clean_up` returns whether it has finished; then the finalizer is removed. While it waits for
    /// something that it has read, it returns false. List the finalizer in the
    /// [manifest](crate::Manifest::finalizer) too.
    pub fn with_finalizer(
        &self,
        request: &Request,
        finalizer: &str,
        apply: impl FnOnce(T) -> Result<Action>,
        clean_up: impl FnOnce(&T) -> Result<bool>,
    ) -> Result<Action> {
        let Some(object) = request.object::<T>()? else { return Ok(Action::Done) };
        if request.is_selected() && !object.is_deleting() {
            if object.has_finalizer(finalizer) {
                return apply(object);
            }
            return apply(self.update(&object, |object| object.add_finalizer(finalizer))?);
        }
        if object.has_finalizer(finalizer) && clean_up(&object)? {
            // Read again, because the clean-up may have written to the object.
            let latest = self.namespace(object.namespace()).get(object.name())?;
            if let Some(latest) = latest.filter(|latest| latest.uid() == object.uid()) {
                self.update(&latest, |object| object.remove_finalizer(finalizer))?;
            }
        }
        Ok(Action::Done)
    }
}

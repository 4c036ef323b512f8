//! Hadoop's enums as its JSON has them: `NEW_SAVING`.

use crate::{
    hadoop::{
        ApplicationAccessType, ContainerState, FinalApplicationStatus, LocalResourceType,
        LocalResourceVisibility, NodeState, QueueState, YarnApplicationAttemptState, YarnApplicationState,
    },
    refusal::Refusal,
};

pub trait Word: Copy + TryFrom<i32> {
    fn word(self) -> &'static str;

    fn all() -> impl Iterator<Item = Self> {
        // Some start at zero, and none has a gap.
        Self::try_from(0).into_iter().chain((1..).map_while(|number| Self::try_from(number).ok()))
    }

    /// In either case. `what` names the parameter or key that has it.
    fn read(what: &str, text: &str) -> Result<Self, Refusal> {
        Self::all().find(|value| value.word().eq_ignore_ascii_case(text)).ok_or_else(|| {
            let words = Vec::from_iter(Self::all().map(Self::word)).join(", ");
            Refusal::bad_request(format!("`{what}` cannot be `{text:.100}`\nhint: it is one of {words}"))
        })
    }
}

macro_rules! words {
    ($($name:ident: $prefix:literal,)*) => {$(
        impl Word for $name {
            fn word(self) -> &'static str {
                self.as_str_name().trim_start_matches($prefix)
            }
        }
    )*};
}

words! {
    ApplicationAccessType: "APPLICATION_ACCESS_TYPE_",
    ContainerState: "CONTAINER_STATE_",
    FinalApplicationStatus: "FINAL_APPLICATION_STATUS_",
    LocalResourceType: "LOCAL_RESOURCE_TYPE_",
    LocalResourceVisibility: "LOCAL_RESOURCE_VISIBILITY_",
    NodeState: "NODE_STATE_",
    QueueState: "QUEUE_STATE_",
    YarnApplicationAttemptState: "YARN_APPLICATION_ATTEMPT_STATE_",
    YarnApplicationState: "YARN_APPLICATION_STATE_",
}

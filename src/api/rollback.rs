//! The fields of a Restore that is a rollback.

api_struct! {
    /// How a namespace is rolled back.
    pub struct RollbackOptions {
        /// Also remove the objects made since, of the types and labels that the backup covered.
        pub prune: bool,
    }
}

api_struct! {
    /// How far a rollback has come.
    pub struct RollbackStatus {
        /// Plan, SafetyBackup, Stop, SecondBackup, Prune, Restore, Start, Wait or Finished.
        pub step: RollbackStep,
        /// The backup to roll back to, with `prune`, in order to undo this rollback.
        pub safety_backup: String,
    }
}

api_enum! {
    /// The steps of a rollback, in order.
    #[derive(PartialOrd, Ord)]
    pub enum RollbackStep {
        /// It reads the backup and the namespace.
        Plan = "Plan",
        /// It saves the running namespace.
        SafetyBackup = "SafetyBackup",
        /// It stops the workloads that use the volumes.
        Stop = "Stop",
        /// It saves what those wrote until they stopped.
        SecondBackup = "SecondBackup",
        /// It removes the objects made since the backup.
        Prune = "Prune",
        /// It refills the volumes and restores the objects.
        Restore = "Restore",
        /// It starts the stopped workloads that the backup lacks.
        Start = "Start",
        /// It waits for the workloads to be ready.
        Wait = "Wait",
        /// Nothing is left for another run to finish.
        Finished = "Finished",
    }
}

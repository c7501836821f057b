//! Host files: any text is either refused with a line that it has, or gives hosts that have slots.

#![no_main]

use std::num::NonZeroU32;

use mpi_launch::{Hosts, HostsError};

libfuzzer_sys::fuzz_target!(|text: &str| match text.parse::<Hosts>() {
    // A second copy of so many could pass the limit on hosts.
    Ok(hosts) if hosts.entries().count() > 10_000 || text.contains('^') => {}
    Ok(hosts) => {
        // Comments and blank lines change nothing, and a second copy doubles the slots.
        assert_eq!(format!("{text}\n\n# none").parse().as_ref(), Ok(&hosts));
        let once = text.trim_start_matches('\u{feff}');
        let twice: Hosts = format!("{once}\n{once}").parse().unwrap();
        assert_eq!(twice.slots(), hosts.slots().saturating_mul(2));

        let slots = hosts.slots();
        let distinct = hosts.with_slots_each(NonZeroU32::MIN);
        assert!((1..=slots).contains(&distinct.slots()));
        assert_eq!(twice.with_slots_each(NonZeroU32::MIN), distinct);
    }
    Err(HostsError::Entry { line, entry }) => {
        assert!(
            text.split(['\n', '\r'])
                .skip(line - 1)
                .any(|content| content.contains(&entry))
        );
        assert!((1..=80).contains(&entry.chars().count()));
    }
    Err(_) => {}
});

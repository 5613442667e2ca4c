# Of a run's automatic mutants that ran: the counts, and then whether fewer than 3% were waived.
[.gates[].mutants[] | select(.operator) | .outcome]
| {caught: map(select(. == "caught")) | length, waived: map(select(. == "waived")) | length}
| ., .waived * 100 < 3 * (.caught + .waived)

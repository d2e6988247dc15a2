"""Problems with planted faults, and the judge of their answers in Arb. The tests use these too."""

"""Everything that is shown or exported. All of it derives from the record and the trial folders."""

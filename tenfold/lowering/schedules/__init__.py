"""What a schedule is, how one is selected, and those that suit every machine."""

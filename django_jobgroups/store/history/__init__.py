"""What has happened: a row for each attempt, and figures by the minute that outlast those."""

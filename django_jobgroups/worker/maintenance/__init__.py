"""The work beside jobs: settling groups, promoting due jobs, firing schedules, pruning."""

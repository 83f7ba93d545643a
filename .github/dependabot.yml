# The workflows pin their actions to commits, which nothing else would move.
version: 2
updates:
  - package-ecosystem: github-actions
    directory: /
    schedule: {interval: monthly}

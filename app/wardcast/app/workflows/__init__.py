"""The steps behind the commands that read and write files: replays and studies."""

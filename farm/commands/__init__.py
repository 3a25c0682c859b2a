"""The public functions. Each imports the heavy parts when called, so that `import farm` stays quick."""

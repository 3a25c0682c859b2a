"""This package holds the public functions, and the plan that each follows.

A public function imports the heavy parts when it is called, so that `import farm` stays quick.
"""

"""The built-in plugins. They use only what any third party may: `qgkit.api`."""

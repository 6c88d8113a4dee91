"""The functions and classes that `import spanward` offers."""

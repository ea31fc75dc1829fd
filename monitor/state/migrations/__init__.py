"""The chain of migrations. Each takes a store from one format version to the next.

A migration works on plain trees, and spells out every name and constant of the two formats that it
connects. It imports nothing from the parts whose state it converts, so that later changes to those
parts cannot change what it does.
"""

"""Agents and models."""

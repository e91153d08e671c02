"""The built-in models for a table: MLPs, trees and kernel networks."""

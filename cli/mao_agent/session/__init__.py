"""The live sessions of this process, independent of any terminal."""

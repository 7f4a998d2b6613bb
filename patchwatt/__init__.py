"""What a Linux security fix or CPU mitigation costs in time and energy.

The public interface is the command line, the settings, the file formats and the SQL views. Modules are internal.
"""

__version__ = "0.2.0"
